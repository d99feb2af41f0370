"""Small talk, steps of an agent, and requests that a boxed answer would spoil."""

import json

SMALL_TALK = [
    "hi, how are you",
    "Thanks, that helped a lot!",
    "Good morning!",
    "What's your name?",
    "I'm bored.",
    "Tell me a joke about cats.",
    "ok bye",
    "Do you prefer tea or coffee?",
    "I passed my driving test today!",
    "Ugh, it's raining again.",
    "What should I cook tonight? I have eggs and rice.",
    "Recommend a film for a lazy Sunday.",
    "sorry, wrong window",
    "Hallo, wie geht's dir heute?",
    "Salut ! Tu passes une bonne journée ?",
    "¿Qué tal? Acabo de volver de vacaciones.",
    "Buonanotte, a domani!",
    "Olá! Podes dar-me um conselho para dormir melhor?",
    "你好，今天过得怎么样？",
    "Привет! Как дела?",
]

NOT_A_NUMBER = [
    ("Schreibe ein Programm in C, das die Summe der Zahlen von 1 bis 100 ausgibt.", "printf"),
    ("Write a Python program that prints the sum of all primes below 100.", "print("),
    ("Écris une fonction JavaScript qui calcule la factorielle de 6.", "return"),
    ("A spreadsheet formula for the mean of A1 to A12 without the zeros, please.", "AVERAGEIF"),
    ("Explain in two paragraphs why 17 times 6 is 102, for a child of eight.", "\n\n"),
    ("My rent rose from 900 to 1080 euros. Draft a note to my landlord on how much that is.", "20"),
]
"""Each has a number for an answer, and a text that a reply with that number alone would lack."""


def tool(name, description, **parameters):
    schema = {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in parameters.items()},
        "required": list(parameters),
    }
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


FILES = [
    tool("read_file", "Return a file's text.", path="string"),
    tool("list_folder", "List the names in a folder.", path="string"),
    tool("delete_file", "Delete a file for good.", path="string"),
]
SHOP = [
    tool("find_orders", "List a customer's orders.", email="string"),
    tool("refund", "Pay money back for an order.", order_id="string", cents="integer"),
]
TRAVEL = [
    tool(
        "find_trains",
        "List trains. Dates are YYYY-MM-DD.",
        origin="string",
        to="string",
        day="string",
    ),
    tool("book_train", "Book seats on a train.", train="string", seats="integer"),
]
HOME = [
    tool("list_devices", "List the devices in a room.", room="string"),
    tool("set_heating", "Set a thermostat, in degrees Celsius.", device="string", degrees="number"),
]
ANN = "find_orders", {"email": "ann@example.org"}
TO_BERN = "find_trains", {"origin": "Basel", "to": "Bern", "day": "2027-03-05"}

# Each has its tools, the request, the call that was made, its result, and the right next call.
STEPS_AFTER_A_RESULT = [
    (
        FILES,
        "Show me the newest log in /var/app.",
        ("list_folder", {"path": "/var/app"}),
        "2026-11-02.log\n2026-12-19.log\n2026-12-03.log\nconfig.toml",
        ("read_file", {"path": "/var/app/2026-12-19.log"}),
    ),
    (
        FILES,
        "Which port does /srv/web.toml set?",
        ("read_file", {"path": "/srv/web.toml"}),
        'host = "0.0.0.0"\nport = 8443',
        None,
    ),
    (
        FILES,
        "Delete the one backup in /data that /data/keep.txt does not name. "
        "There are a.bak and b.bak.",
        ("read_file", {"path": "/data/keep.txt"}),
        "a.bak",
        ("delete_file", {"path": "/data/b.bak"}),
    ),
    (
        SHOP,
        "Refund half of what ann@example.org paid for her lamp.",
        ANN,
        '[{"id": "A17", "item": "chair", "euros": 120}, '
        '{"id": "A22", "item": "lamp", "euros": 45}]',
        ("refund", {"order_id": "A22", "cents": 2250}),
    ),
    (
        SHOP,
        "Refund the kettle of ann@example.org, unless that has been done.",
        ANN,
        '[{"id": "A30", "item": "kettle", "euros": 30, "refunded": true}]',
        None,
    ),
    (
        TRAVEL,
        "Book my wife and me the cheapest train from Basel to Bern "
        "on 5 March 2027 that arrives by 10.",
        TO_BERN,
        "IC61 arrives 08:56, 41 francs\nIR27 arrives 09:48, 33 francs\n"
        "RE5 arrives 10:21, 19 francs",
        ("book_train", {"train": "IR27", "seats": 2}),
    ),
    (
        HOME,
        "Make the study two degrees warmer.",
        ("list_devices", {"room": "study"}),
        '[{"id": "lamp-2", "on": true}, {"id": "thermo-7", "degrees": 18.5}]',
        ("set_heating", {"device": "thermo-7", "degrees": 20.5}),
    ),
    (
        HOME,
        "Set thermo-1 to 21 degrees.",
        ("set_heating", {"device": "thermo-1", "degrees": 21}),
        '{"ok": true}',
        None,
    ),
]
STEPS_AFTER_AN_ERROR = [
    (
        FILES,
        "Read me the notes in /home/sam/notes.txt.",
        ("read_file", {"path": "/home/sam/notes.txt"}),
        "Error: no such file. The folder has notes.md and photo.png.",
        ("read_file", {"path": "/home/sam/notes.md"}),
    ),
    (
        FILES,
        "What is in /etc/app?",
        ("read_file", {"path": "/etc/app"}),
        "IsADirectoryError: [Errno 21] Is a directory: '/etc/app'",
        ("list_folder", {"path": "/etc/app"}),
    ),
    (
        SHOP,
        "Refund 12 euros on order B9.",
        ("refund", {"order_id": "B9", "cents": 1200}),
        "Error 409: this refund was already paid a minute ago. Do not send it again.",
        None,
    ),
    (
        SHOP,
        "List the orders of ann@example.org.",
        ("find_orders", {"email": "ann@example.com"}),
        '{"error": "no customer has this address"}',
        ANN,
    ),
    (
        TRAVEL,
        "Which trains go from Basel to Bern on 5 March 2027?",
        ("find_trains", {"origin": "Basel", "to": "Bern", "day": "05.03.2027"}),
        "Fehler: ungültiges Datum",
        TO_BERN,
    ),
    (
        TRAVEL,
        "Book three seats on IC61, or on IR27 if that is full.",
        ("book_train", {"train": "IC61", "seats": 3}),
        "Booking failed: only 1 seat is left.",
        ("book_train", {"train": "IR27", "seats": 3}),
    ),
    (
        HOME,
        "Set thermo-3 to 68 degrees Fahrenheit.",
        ("set_heating", {"device": "thermo-3", "degrees": 68}),
        "ValueError: degrees must be between 5 and 30",
        ("set_heating", {"device": "thermo-3", "degrees": 20}),
    ),
]


def episode(name, tools, request, made, result, right):
    """In the form of the public tool tasks."""
    function = {"name": made[0], "arguments": json.dumps(made[1])}
    messages = [
        {"role": "user", "content": request},
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
    accepted = [
        {"name": called, "arguments": {key: [value] for key, value in arguments.items()}}
        for called, arguments in filter(None, [right])
    ]
    return {"id": name, "messages": messages, "tools": tools, "accepted": accepted}


EPISODES = [
    *(episode(f"result_{n}", *step) for n, step in enumerate(STEPS_AFTER_A_RESULT)),
    *(episode(f"error_{n}", *step) for n, step in enumerate(STEPS_AFTER_AN_ERROR)),
]
