from gpt2np.cli import start

start()
