from tiledroads.cli.main import main

main()
