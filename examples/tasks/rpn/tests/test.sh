#!/bin/sh
python3 -I /tests/grade.py >/tmp/reward.json && mv /tmp/reward.json /logs/verifier/reward.json
