from pg_recurring.cli import main

main()
