runs += {'name': 'launcher', 'program': files('launcher.py'), 'tap': true}
