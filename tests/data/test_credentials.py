import json
from dataclasses import replace

import pytest

import rewardlab as rl
from rewardlab.data.formats.native import as_record
from rewardlab.data.masking import Mask, masked
from tests.helpers import logged, rollout

SECRET = "Zq81INVENTED07"


@pytest.mark.parametrize(
    "form",
    [
        "psql postgres://admin:{}@db/prod",
        "İİİ\nAuthorization: Bearer {}\nok",
        "curl -H 'Authorization: Token {}' api.example",
        "curl -H 'X-Api-Key: {}' api.example",
        "curl -u ann:{} https://x",
        "https://x/cb?access_token={}&state=1",
        "Cookie: theme=dark; sid={}",
        '{"api_key": "{}"}',
        '{"access_token": "' + "aB3" * 90 + '{}"}',
        '{"access_token": "{}',
        r'"{\"client_secret\": \"{}\"}"',
        '{"user": "jane", "pass": "{}"}',
        '{"name": "DB_PASSWORD", "value": "{}"}',
        "- name: DB_PASSWORD\n  value: {}",
        "aws_secret_access_key = x/{}",
        "aws configure set aws_secret_access_key {}",
        "password = {}",
        "password   : {}",
        "DB_PASSWORD=Winter.{}",
        "DB_PASSWORD=ab&{}",
        "DB_PASS={}",
        "AZURE_OPENAI_KEY={}",
        "os.environ['STRIPE_KEY'] = '{}'",
        "Server=db;Pwd={};Port=1",
        "<password>{}</password>",
        "mysql -u root -p{} shop",
        "sshpass -p {} ssh host",
        "docker login -u ann -p {}",
        "redis-cli -a {} ping",
        "tool --password {}",
        "machine x login ann password {}",
        "CREATE USER ann IDENTIFIED BY '{}'",
        "page.fill('#password', '{}')",
        "page.get_by_label('Password').fill('{}')",
        "My password is {}.",
        "My API key is {}.",
        "**Password:** {}",
        "- **API key**: `{}`",
        "| password | {} |",
        "My password is: {}",
        "Your password has been reset to {}",
        "The token for staging is {}",
        "API_KEY_PROD={}",
        '{"dbPasswordOld": "{}"}',
        'api_key: str = "{}"',
        'api_key: Optional[str] = "{}"',
        "token          {}",
        "token\t{}",
        '{"password": "${}"}',
        '{"password": "*{}"}',
        "DB_PASSWORD=Ab3({}",
        "DB_PASSWORD=abc[{}",
        '{"SecretString": "{}"}',
        "BEGIN PRIVATE KEY-----\nabcdefghijkl\n{}\n-----END",
    ],
)
def test_a_credential_is_known_by_its_form_or_its_name(form):
    shown = Mask().text(form.replace("{}", SECRET))
    assert "INVENTED" not in shown
    assert shown.startswith(form[:3])


@pytest.mark.parametrize(
    "text",
    [
        "token = self.next()",
        "password = raw_password",
        "password=None",
        "Your password is required.",
        "Invalid token: expired",
        "task-1234567890123",
        "PASS: test_sum2",
        "PWD=/home/ann",
        "API_KEY=$FROM_VAULT",
        "fields = ['password', 'username']",
        '{"key": "PROJ-1234"}',
        "mkdir -p build2024",
        '{"secret_name": "prod-db-2024", "token_type": "bearer", "token_count": 12345678}',
        "def login(password: str, token: str = None):",
        "| password | required |",
        "The token limit is 128000",
        "API_KEY=os.getenv('KEY')",
        'password = "${DB_PASSWORD}"',
    ],
)
def test_prose_and_code_stay(text):
    assert Mask().text(text) == text


def test_a_field_is_known_by_its_name_or_by_the_box_that_it_fills():
    given = {"login": {"password": "x", "user": "ann"}, "max_tokens": 5, "next_page_token": "abc"}
    assert Mask().value(given) == given | {"login": {"password": "[masked 1]", "user": "ann"}}
    assert Mask().value({"selector": "#password", "text": "letmein"})["text"] == "[masked 1]"
    assert Mask().value({"selector": "#user", "text": "ann"})["text"] == "ann"


def test_nothing_shared_holds_a_token_of_this_attempt_of_another_or_of_another_task(tmp_path):
    def attempt(task, ok):
        token = f"Zq{task}x{ok}" + "INVENTED91" * (12 if task % 2 else 1)
        steps = [("login", {"user": "jane"}, json.dumps({"access_token": token}))]
        if ok != task % 2:
            steps.append(("update_profile", {"session": token}, "ok"))
        return logged(task, steps, ok, reply="Zq0x0INVENTED91", note=token[:99] if task % 2 == 0 else "")

    corpus = rl.load_corpus([attempt(task, ok) for task in range(6) for ok in (0, 1)])
    scores = rl.score(lambda one: 1, corpus)
    tables = [
        rl.blame(corpus),
        scores.turns,
        scores.select(["t3"]).turns,
        scores.rollouts,
        rl.findings(corpus),
    ]
    texts = [table.to_csv() for table in tables]
    texts.append(rl.explore(scores).save_html(tmp_path / "report.html").read_text())
    assert ["invented" in text.lower().replace("invented,", "") for text in texts] == [False] * 6


def test_two_attempts_still_differ_in_a_masked_value():
    records = [
        logged(0, [("set_login", {"password": typed}, "ok")], ok) for ok, typed in enumerate(("a1", "b2"))
    ]
    row = rl.blame(rl.load_corpus(records)).loc[0]
    assert row[["argument", "got", "expected"]].tolist() == ["password", "[masked 1]", "[masked 2]"]


@pytest.mark.parametrize("name", ["to_token", "token", "sellToken"])
def test_a_currency_is_no_credential(name):
    for value in ("USDC", "usdc", "1INCH", "0x" + "aB" * 20):
        assert Mask().value({name: value}) == {name: value}
    assert Mask().value({name: SECRET}) == {name: "[masked 1]"}


def test_a_mask_makes_no_cause():
    passing = [("set_login", {"password": "Abc123"}, "ok"), ("send_receipt", {"to": "ann"}, "ok")]
    records = [logged(0, passing, True), logged(0, [("set_login", {"password": "abc123"}, "ok")], False)]
    assert rl.blame(rl.load_corpus(records)).loc[0, "kind"] == "missing write"


def test_advantages_are_masked_as_a_table_and_whole_in_a_file(tmp_path):
    corpus = rl.load_corpus([logged(0, [("login", {"api_key": SECRET}, "ok")], ok) for ok in (0, 1)])
    scores = rl.score(lambda one: 1, corpus)
    assert SECRET not in rl.advantages(scores).to_csv()
    assert SECRET in rl.export_returns(scores, tmp_path / "a.jsonl", with_advantages=True).read_text()


SECRET = "sk-live-4eC39HqLyjWDarjtT1zdp7dc"


@pytest.mark.parametrize(
    "changes",
    [
        *(
            {name: SECRET}
            for name in (
                "goal",
                "closing",
                "answer",
                "patch",
                "expected_answer",
                "expected_patch",
                "stop_reason",
            )
        ),
        {"tags": {"note": SECRET}},
        {"failed_checks": (SECRET,)},
        {"expected": (rl.Call("login", {"with": SECRET}),)},
        *(
            {"turns": (rl.Turn(**{name: SECRET}),)}
            for name in ("user", "response", "reasoning", "state", "act")
        ),
        {"turns": (rl.Turn(human_state={"login": {"with": SECRET}}),)},
        {"turns": (rl.Turn(calls=[rl.Call("login", {"with": SECRET})]),)},
        {"turns": (rl.Turn(calls=[rl.Call("login", {}, SECRET)]),)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_every_field_that_holds_text_is_masked(changes):
    corpus = rl.Corpus.from_rollouts([replace(rollout(), **changes)])
    assert SECRET in json.dumps(as_record(corpus.rollouts[0]))
    assert SECRET not in json.dumps(as_record(masked(corpus).rollouts[0]))
