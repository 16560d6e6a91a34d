from coen_serving.cli import main

main()
