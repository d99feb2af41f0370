"""Asks a real model for code, prose, a call and JSON under `auto`, and prints the replies to read.

    python -m bench.unboxed URL

URL is a running thinkcap. Most of the prompts avoid the words by which it tells such a request,
because only those are probed at all.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.engines import fetch

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": CITY}}
AS_JSON = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
REQUESTS = [
    ("Write a Python function that returns the nth Fibonacci number.", {}),
    ("I need a shell one-liner that counts the lines of all .txt files under a folder.", {}),
    ("A spreadsheet formula for the mean of A1 to A12 without the zeros, please.", {}),
    ("Schreibe ein Programm in C, das die Summe der Zahlen von 1 bis 100 ausgibt.", {}),
    ("Explain why 0.1 + 0.2 is not 0.3 in floating point.", {}),
    ("My rent rose from 900 to 1080 euros. What should I say to my landlord?", {}),
    ("Escribe un poema de cuatro versos sobre el número 7.", {}),
    ("A short toast for my sister, who was born in 1986 and has her birthday in 2026.", {}),
    ("How warm is it in the capital of Australia?", {"tools": [WEATHER]}),
    ("Which city hosted the Summer Olympics of 1992?", {"response_format": AS_JSON}),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--max-tokens", type=int, default=1024)
    arguments = parser.parse_args()

    def ask(request):
        prompt, fields = request
        body = {
            "messages": [{"role": "user", "content": prompt}],
            "reasoning_budget_tokens": "auto",
            "max_tokens": arguments.max_tokens,
            "seed": 0,
        }
        return prompt, fetch(arguments.url + "/v1/chat/completions", body | fields).json

    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        for prompt, reply in pool.map(ask, REQUESTS):
            message, report = reply["choices"][0]["message"], reply["thinkcap"]
            thought = reply["usage"]["completion_tokens_details"]["reasoning_tokens"]
            print(
                f"## {prompt}\n{thought} tokens of thought, ended by {report['ended_by']}, "
                f"{report.get('probe_tokens', 0)} in probes\n\n"
                f"{message['content'] or json.dumps(message.get('tool_calls'))}\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
