from gpt2np.cli import main

main(prog_name="gpt2np")
