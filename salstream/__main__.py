from salstream.cli import main

main()
