import base64
import hashlib
import json
import random
import textwrap

import pytest

from perdure._base.secrets import mask

# Built here, so that nothing in the repository looks like a real key.
NOISE = base64.b64encode(hashlib.sha512(b"made up").digest(), b"Qz").decode().rstrip("=")
PASSWORD = "plum" + "-Tree7"
TOKEN = "ghp_" + NOISE[:36]
ROWS = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(400)).decode(), 64)


@pytest.mark.parametrize(
    "template",
    [
        "export DB_PASSWORD={} && ./migrate --all",
        "PGPASSWORD='{}' psql -h db.internal",
        "password: {}\nport: 5432",
        'conn = connect(user="app", password="{}")',
        'password: str = "{}"',
        'settings["api_key"] = "{}"',
        '{{"user": "app", "clientSecret": "{}", "port": 1}}',
        'curl -d "{{\\"password\\": \\"{}\\"}}" localhost',
        "aws_secret_access_key = {}",
        "SECRET_KEY_BASE={} rails s",
        "Server=db;Uid=app;Pwd={};Database=shop",
        "https://example.com/feed?access_token={}&page=2",
        "psql postgresql://app:{}@db.internal:5432/shop",
        "redis://:{}@cache:6379",
        "deploy --db-password {} --region eu",
        "deploy --api-key={} --region eu",
        '["deploy", "--token", "{}"]',
        "mysql -u root -p{} shop",
        "sshpass -p {} ssh host",
        "docker login -u me -p {} registry",
        "redis-cli -h cache -a {} ping",
        "curl -u admin:{} localhost",
        "curl -H 'Authorization: Bearer {}' localhost",
        "Authorization: Basic {}",
        "send Bearer {} with it",
        "X-Api-Key: {}",
        "Cookie: session={}",
        "ALTER USER app WITH PASSWORD '{}';",
        "CREATE USER app IDENTIFIED BY '{}';",
        "the staging password is {} for now",
        'const apiKey: string = "{}";',
        "define('DB_PASSWORD', '{}');",
        'client.setPassword("{}")',
        'if password == "{}":',
        "connect(token=load(password='{}'))",
        "<server><password>{}</password></server>",
        '<wsse:Password Type="text"><![CDATA[{}]]></wsse:Password>',
        "<password>\n  {}\n</password>",
        '<add key="ApiKey" value="{}" />',
        "- name: DB_PASSWORD\n  value: {}\n- name: PORT\n  value: 5432",
        '{{"name": "DB_PASSWORD", "value": "{}"}}',
        "db:\n  password: |\n    {0}\n\n    {0}\n  port: 5432",
        "- api_key: >-\r\n    {}\r\n  port: 5432",
        "**Password:** {}",
        "- **API key**: `{}` (staging)",
        "| password | {} |",
        "| db | **API key** | `{}` | old |",
        'const key = process.env.API_KEY || "{}";',
        "process.env['DB_PASSWORD'] ?? '{}'",
        'os.environ.get("API_KEY") or "{}"',
        "İİİ password:\t{}",
    ],
)
@pytest.mark.parametrize("depth", range(4))
def test_only_the_value_is_masked(template, depth):
    text, expected = (f"first\n{template.format(value)}\nlast" for value in (PASSWORD, "[masked]"))
    for _ in range(depth):
        text, expected = json.dumps({"text": text}), json.dumps({"text": expected})
    assert mask(text) == expected
    assert mask(expected) == expected


@pytest.mark.parametrize("escape", [r"\n", r"\t", r"\\n", r"\u000a", r"\x20", r"\033[1m", "%20", "&#10;"])
def test_a_key_is_found_after_an_escape(escape):
    assert mask(f'run("one{escape}{TOKEN}{escape}two")') == f'run("one{escape}[masked]{escape}two")'


@pytest.mark.parametrize(
    "template",
    [
        '{{"auths": {{"registry": {{"auth": "{}"}}}}}}',
        "  .dockerconfigjson: {}",
        "MAPS_KEY={}",
        "git clone https://{}@example.com/app.git",
        "https://example.com/blob?sv=2&sig={}&sp=r",
    ],
)
def test_a_random_value_is_masked_under_a_vague_name(template):
    assert mask(template.format(NOISE[:40])) == template.format("[masked]")
    assert mask(template.format("basic")) == template.format("basic")


@pytest.mark.parametrize(
    "template", ["db:\n  password: {}\n", "password: {} # old", "a.password={}", "[db]\npassword = {}\n"]
)
def test_a_plain_word_is_masked_in_a_settings_file(template):
    assert mask(template.format("swordfish")) == template.format("[masked]")
    assert mask(json.dumps(template.format("swordfish"))) == json.dumps(template.format("[masked]"))


@pytest.mark.parametrize("value", ["swordfish", "p@ss;w0rd&more", "1234", "a(b)c9", "my_secret_word"])
def test_an_environment_variable_is_masked_whatever_its_value(value):
    assert mask(f"DB_PASSWORD={value} make") == "DB_PASSWORD=[masked] make"


@pytest.mark.parametrize("template", ["password: {}", "**Password:** {}", "| password | {} |"])
@pytest.mark.parametrize("value", ["swordfish", "Summer.Time"])
def test_a_password_of_plain_words_is_masked_when_it_stands_alone(template, value):
    assert mask(template.format(value)) == template.format("[masked]")


def test_spaces_and_at_signs_do_not_end_a_password():
    assert mask("password = 'this cool password'") == "password = '[masked]'"
    assert mask('password = "correct horse \\" staple" # old') == 'password = "[masked]" # old'
    assert mask("amqp://app:p@ss@queue/jobs") == "amqp://app:[masked]@queue/jobs"


@pytest.mark.parametrize(
    "key",
    [
        "AKIA" + NOISE[:16].upper(),
        "ghp_" + NOISE[:36],
        "github_pat_" + NOISE,
        "sk-" + "ant-api03-" + NOISE,
        "sk_" + "live_" + NOISE[:24],
        "xoxb-" + "1234-" + NOISE[:24],
        "AIza" + NOISE[:35],
        "hf_" + NOISE[:34],
        f"eyJ{NOISE[:20]}.eyJ{NOISE[20:50]}.{NOISE[50:]}",
    ],
    ids=lambda key: key[:4],
)
def test_well_known_keys_are_masked_anywhere(key):
    assert mask(f"I tried {key}. It failed.") == "I tried [masked]. It failed."


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", "\n    ", '\\n",\n  "', '\\n" +\n  "', " "])
@pytest.mark.parametrize("part", [slice(None), slice(4), slice(3, 6), slice(3, None), slice(-2, None)])
def test_any_part_of_a_private_key_is_masked_line_by_line(newline, part):
    begin, end = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
    expected = [begin, *["[masked]"] * len(ROWS), end]
    assert mask(newline.join([begin, *ROWS, end][part])) == newline.join(expected[part])


def test_a_passage_may_split_a_private_key_inside_a_line():
    assert mask("\n".join([ROWS[0][40:], ROWS[1], ROWS[2][:30]])) == "[masked]\n[masked]\n[masked]"
    assert mask(f"{ROWS[1]}\n{ROWS[2]}\nand then it stopped") == "[masked]\n[masked]\nand then it stopped"


def test_a_certificate_is_not_a_secret():
    text = "\n".join(["-----BEGIN CERTIFICATE-----", *ROWS, "-----END CERTIFICATE-----"])
    assert mask(text) == text


def test_any_text_keeps_its_lines_and_is_masked_in_one_call():
    words = "password token api_key auth Bearer --secret :// @ = : | , ) \\ \\n \" ' ` < > </ is mysql -p x"
    pieces = [*words.split(), *" \n\r\f\u2028", "  ", PASSWORD, TOKEN, ROWS[0], "-----BEGIN PRIVATE KEY-----"]
    chance = random.Random(1)
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=20))
        masked = mask(text)
        assert len(masked.splitlines()) == len(text.splitlines()), text
        assert mask(masked) == masked, text


@pytest.mark.parametrize(
    "text",
    [
        "complete(prompt, max_tokens=100, eos_token='</s>')",
        "git show 3f786850e387550fdab836ed7e6dc881de23001b",
        "id 123e4567-e89b-12d3-a456-426614174000",
        "def login(user: str, password: str, token: Token | None = None):",
        "token = next(tokens)",
        "password = os.environ['DB_PASSWORD']",
        "connect(password=password, api_key=self.api_key)",
        "if password == expected:",
        'export API_KEY="$API_KEY" DB_PASSWORD=${DB_PASSWORD}',
        "The password is stored in the vault, and the token expires hourly.",
        "Forgot your password: ask the administrator.",
        "Use the --password option, or --password-file secrets.txt.",
        "Bearer authentication is the default.",
        "ssh://git@github.com:22/acme/widgets and http://localhost:8000/@me",
        "mkdir -p build && mysql -p shop",
        "PWD=/home/me bypass=1 sk-learn-is-a-library-for-machine-learning",
        "def connect(host, password=None):",
        "def __init__(self, password: bytes):",
        "api(token=token).create(name)",
        "username, password = auth",
        "self.password = credentials",
        "connect(\n    host, password=password\n)",
        "def sign(private_key: ed25519.Ed25519PrivateKey, other_private_key: PKCS7PrivateKeyTypes):",
        "fetch(url, {credentials: 'include'})",
        '_SEND_MESSAGE_TOKEN = "send_message"',
        'ERROR_PASSWORD: "Incorrect password given",',
        '{"openai_api_key": "OPENAI_API_KEY"}',
        'name = input("Password: ") or ask("again")',
        "token: `Basic ${encode(user)}`",
        'args += ["--password", password]',
        'fields = ["username", "password", "address1"]',
        "A single-pass CP932 reader: the ID token *should* match.",
        "<password>${env.PASSWORD}</password> <token>word</token>",
        "Usage: login <password> then <host>",
        'START = "-----BEGIN PRIVATE KEY-----"\nload_a_key(SomeVeryLongClassNameForKeys)',
        hashlib.sha256(b"").hexdigest(),
        pytest.param("\n".join(ROWS[:-1] * 20), id="Base64 that is longer than any key"),
        "**Password:** ask the administrator",
        "**API key**: required",
        "**Token**: `GITHUB_TOKEN`",
        "| password | host |\n|---|---|",
        "| password | string |\n| password | varchar(255) |\n| token | The session's token |",
        "flags = TOKEN | FLAG_10 | OTHER",
        'process.env.API_KEY || ""',
        "process.env.API_KEY || config.apiKey",
        'label = token || "anonymous"',
        "password: Types.String",
        "password: user.name",
        "password: Config.Password",
        "password: Faker.Word,",
        "password = Defaults.Admin",
        "user_pass = '%s:%s' % (user, password)",
        "const UNEXPECTED_TOKEN = /^Unexpected token/i",
    ],
)
def test_ordinary_prose_and_code_are_untouched(text):
    assert mask(text) == text
