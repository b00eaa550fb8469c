import json

from trainer.__main__ import main


def run(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def read(path):
    return json.loads(path.read_text())
