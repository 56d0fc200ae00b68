from olmkit.cli.main import main

main()
