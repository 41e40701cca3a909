from toolpool.cli import main

main()
