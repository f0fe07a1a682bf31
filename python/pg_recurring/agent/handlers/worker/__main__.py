from pg_recurring.agent.handlers.worker.start import main

main()
