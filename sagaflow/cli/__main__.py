from sagaflow.cli import main

main(prog_name="sagaflow")
