"""The HTTP handler of docs/keys.md, as printed there, in front of a mock payment gateway."""

import math
import re
import unittest
from pathlib import Path
from unittest.mock import Mock

import database
import psycopg
from psycopg.types.json import Jsonb

PAGE = Path(__file__).resolve().parents[2] / "docs/keys.md"
PAID = 201, "paid", {}


class GatewayUnreachable(Exception):
    pass


class Handler(unittest.TestCase):
    def setUp(self):
        database.set_up()
        self.db = self.enterContext(psycopg.connect(user="etl", autocommit=True))
        self.db.execute("SELECT idem.create_key_table('api_keys')")
        self.addCleanup(self.db.execute, "DROP TABLE api_keys")

        self.charge = Mock(return_value=PAID[:2])
        self.names = {
            "math": math,
            "Jsonb": Jsonb,
            "gateway": Mock(charge=self.charge),
            "GatewayUnreachable": GatewayUnreachable,
        }
        exec(re.search(r"```python\n(def post_charge.*?)```", PAGE.read_text(), re.DOTALL)[1], self.names)

    def post(self, account=1, amount=5):
        return self.names["post_charge"](self.db, account, "key-1", {"amount": amount})

    def test_a_retry_is_replayed_to_its_own_account(self):
        self.assertEqual([self.post(), self.post()], [PAID, PAID])
        self.assertEqual(self.charge.call_count, 1)
        self.post(account=2)
        self.assertEqual(self.charge.call_count, 2)

    def test_a_retry_during_the_charge_gets_409(self):
        answers = []

        def charge(*_, **__):
            answers.append(self.post())
            return PAID[:2]

        self.charge.side_effect = charge
        self.assertEqual(self.post(), PAID)
        [(status, _, headers)] = answers
        self.assertEqual(status, 409)
        self.assertIn(int(headers["Retry-After"]), range(1, 31))

    def test_another_request_gets_422(self):
        self.post()
        self.assertEqual(self.post(amount=6)[0], 422)
        self.assertEqual(self.charge.call_count, 1)

    def test_an_unsent_charge_can_be_tried_again(self):
        self.charge.side_effect = GatewayUnreachable, PAID[:2]
        self.assertRaises(GatewayUnreachable, self.post)
        self.assertEqual(self.post(), PAID)
