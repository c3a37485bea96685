from batchline.cli.main import main

main()
