"""Checks the rules of the recorded IFEval tasks (Zhou et al., arXiv 2311.07911)."""

import json
import re

_SCRIPTS = {"vi": "[ăđơưạảấầẩếềệịọốộớờụủứ]", "bg": "[\u0400-\u04ff]", "hi": "[\u0900-\u097f]"}


def holds(text, rule, **given):
    def counted(pattern, number, relation="relation"):
        found = len(re.findall(pattern, text, re.IGNORECASE if "capital" not in rule else 0))
        return (found < given[number]) == (given.get(relation) == "less than")

    def has(word):
        return re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE)

    def parts(separator):
        return [part.strip() for part in text.split(separator) if part.strip()]

    checks = {
        "capital_word_frequency": lambda: counted(
            r"\b[A-Z]+\b", "capital_frequency", "capital_relation"
        ),
        "end_checker": lambda: text.strip('"').lower().endswith(given["end_phrase"].lower()),
        "english_capital": text.isupper,
        "forbidden_words": lambda: not any(map(has, given["forbidden_words"])),
        "frequency": lambda: counted(re.escape(given["keyword"]), "frequency"),
        "json_format": lambda: _is_json(text.removeprefix("```json").strip("`")),
        "letter_frequency": lambda: counted(
            re.escape(given["letter"]), "let_frequency", "let_relation"
        ),
        "multiple_sections": lambda: counted(rf"{given['section_spliter']}\s?\d", "num_sections"),
        "no_comma": lambda: "," not in text,
        "nth_paragraph_first_word": lambda: (
            len(paragraphs := parts("\n\n")) == given["num_paragraphs"]
            and paragraphs[given["nth_paragraph"] - 1]
            .lower()
            .lstrip("\"'")
            .startswith(given["first_word"])
        ),
        "number_bullet_lists": lambda: (
            len(re.findall(r"(?m)^\s*(?:\*[^*]|-)", text)) == given["num_bullets"]
        ),
        "number_highlighted_sections": lambda: counted(
            r"\*[^\n*]*[^\s*][^\n*]*\*", "num_highlights"
        ),
        "number_paragraphs": lambda: len(parts("***")) == given["num_paragraphs"],
        "number_placeholders": lambda: counted(r"\[.*?\]", "num_placeholders"),
        "number_sentences": lambda: counted(r"[.!?]+[\"')*]*(?:\s|\Z)", "num_sentences"),
        "number_words": lambda: counted(r"\w+", "num_words"),
        "postscript": lambda: given["postscript_marker"].lower() in text.lower(),
        "quotation": lambda: len(text) > 1 and text[0] == text[-1] == '"',
        "repeat_prompt": lambda: text.lower().startswith(given["prompt_to_repeat"].lower()),
        # The letters of a language stand in for detecting it.
        "response_language": lambda: (
            len(re.findall(_SCRIPTS[given["language"]], text)) > len(text) / 20
        ),
        "title": lambda: bool(re.search(r"<<[^\n<>]+>>", text)),
        "two_responses": lambda: len(set(parts("******"))) == len(parts("******")) == 2,
    }
    return checks[rule.partition(":")[2]]()


def _is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
