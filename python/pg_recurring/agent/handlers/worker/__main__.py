from pg_recurring.agent.handlers.worker.serving import main

main()
