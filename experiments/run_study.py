"""The study from Python. Usage: python experiments/run_study.py [--smoke] [--out DIR]"""

import argparse
import sys

import gpt2np

parser = argparse.ArgumentParser(description="Reproduce the published study of three heads.")
parser.add_argument("--smoke", action="store_true", help="run one prompt")
parser.add_argument("--out", metavar="DIR", help="a run folder to write")
arguments = parser.parse_args()

try:
    result = gpt2np.run_study(gpt2np.load(), smoke=arguments.smoke, out=arguments.out, progress=True)
except gpt2np.InputError as error:
    parser.error(str(error))
print(result)
sys.exit(0 if result.controls_hold else 1)
