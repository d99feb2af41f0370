"""Over a whole conversation, llama-server reads no more through thinkcap than alone."""

import pytest

from tests.support import engines, workloads
from tests.support.cuts import BY_LEGS
from tests.support.needs import BUILDS
from tests.support.puppet import ATTENTION, HYBRID, SLIDING, TURN
from tests.support.rig import Proxy
from tests.support.scripts import WEATHER, long_thought, words
from tests.support.workloads import Arm, system, user
from thinkcap.commands.cli import main
from thinkcap_backends.engines.llama_server import pacing

SPECULATION = ("--spec-type", "ngram-simple")
SERVERS = {"default": (None,), "-np": (2,), "speculative": (None, *SPECULATION)}
WORKLOADS = ["two_chats", "regenerate_and_edit", "two_people", "agent", "one_document"]


@pytest.fixture
def qwen(templates):
    return lambda arch=HYBRID, **options: workloads.script(templates["Qwen3.5-4B"], arch, **options)


@pytest.fixture
def compare(llama_server, enter):
    def play(workload, script, slots, *flags, build="current"):
        options = {"slots": slots, "build": build, "context": 16_384}
        alone, behind = (llama_server(script, *flags, **options) for _ in "ab")
        proxy = enter(engines.thinkcap("--upstream", behind.url))
        before = behind.tokens_read
        theirs, ours = Arm(alone.url), Arm(proxy.url)
        workload(theirs.ask)
        workload(ours.ask)
        assert (theirs.failures, ours.failures) == (0, 0)
        assert behind.tokens_read - before == sum(ours.reads)
        engines.wait_for(lambda: proxy.log.count('"legs"') == len(ours.reads))
        allowance = ours.inserted + workloads.later_legs(proxy.log)
        assert sum(ours.reads) <= alone.tokens_read + allowance

    return play


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_hybrid_model(compare, qwen, name, server):
    compare(getattr(workloads, name), qwen(calls=name == "agent"), *SERVERS[server])


@pytest.mark.parametrize("arch", [SLIDING, ATTENTION])
@pytest.mark.parametrize("name", ["two_chats", "regenerate_and_edit"])
def test_other_models(compare, qwen, name, arch):
    compare(getattr(workloads, name), qwen(arch), None)


def test_an_older_server(compare, qwen):
    compare(workloads.two_chats, qwen(), None, build="b9222")


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", ["two_chats", "an_image_between", "two_images"])
def test_a_server_with_a_projector(compare, qwen, with_projector, name, build):
    compare(getattr(workloads, name), qwen(), None, *with_projector, build=build)


def test_under_speculation_a_call_costs_no_reread(serve_one, qwen):
    proxy = serve_one(qwen(calls=True, thought=40), server_flags=SPECULATION)
    chat = [user("task", 100)]
    for _ in range(3):
        reply = proxy.chat(messages=chat, tools=[WEATHER], temperature=0).json
        result = {"role": "tool", "tool_call_id": "x", "content": "Cold"}
        chat += [reply["choices"][0]["message"], result]
        assert "reread" not in reply["thinkcap"]


def uncached(proxy, *messages, **fields):
    usage = proxy.ask(fields.pop("budget", 20), messages=list(messages), **fields).usage
    return usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens


def test_a_second_chat_reads_only_its_question_and_a_repeat_only_its_end(serve_one, qwen):
    proxy = serve_one(qwen())
    first = uncached(proxy, system(3000), user(1, 700))
    # The server goes back four tokens, and then writes the two that open the thinking.
    assert uncached(proxy, system(3000), user(1, 700)) == 4 + 2
    assert uncached(proxy, system(3000), user(2, 700)) == first - (3000 + 10)


def test_an_edit_within_a_sliding_window_reads_only_what_has_changed(serve_one, qwen):
    proxy, question = serve_one(qwen(SLIDING)), user(1, 300)
    first = uncached(proxy, system(3000), question)
    for ending in "xy":
        edited = question | {"content": question["content"] + ending}
        assert uncached(proxy, system(3000), edited) < 20
    uncached(proxy, system(3000), question, budget=280)  # moves the window past the system prompt
    assert uncached(proxy, system(3000), user(2, 300)) <= first - 3000


def test_a_checkpoint_that_another_client_has_pushed_out_is_left_again(serve_one, qwen):
    proxy = serve_one(qwen(), server_flags=["--cache-ram", 0])
    uncached(proxy, system(3000), user(1, 2000))
    Arm(proxy.upstream.url).ask([user("another client", 10)])
    reads = [uncached(proxy, system(3000), user(n, 2000)) for n in (2, 3, 4)]
    assert reads[-1] < 3000 < reads[0]


def test_a_model_that_needs_no_checkpoints_gets_no_primer(serve_one, qwen):
    def requests(arch):
        proxy = serve_one(qwen(arch))
        before = proxy.upstream.log.count("processing task")
        proxy.ask(0, messages=[system(600), user(1, 50)])
        return proxy.upstream.log.count("processing task") - before

    assert (requests(ATTENTION), requests(HYBRID)) == (1, 2)


def test_a_restarted_proxy_does_not_roll_a_tool_loop_back(llama_server, qwen):
    server, chat = llama_server(qwen(calls=True)), [system(600), user("task", 600)]
    for step in range(3):
        with Proxy("--upstream", server.url) as proxy:
            reply = (arm := Arm(proxy.url)).ask(chat, tools=[WEATHER])
        chat += [reply, {"role": "tool", "tool_call_id": "x", "content": "Cold"}]
        assert not step or arm.reads[0] < 100


def test_many_short_legs_leave_the_prompts_checkpoints(serve_one, monkeypatch):
    """As on a model so slow that every leg would have eight tokens, if checkpoints were free."""
    monkeypatch.setattr(pacing, "_WORTH_WAITING_SECONDS", 0)
    proxy = serve_one(long_thought(), server_flags=SPECULATION)
    stream = proxy.create(3000, **BY_LEGS, stream=True, messages=[system(2000), user(1, 700)])
    [run] = proxy.running
    list(stream)
    assert 15 < run.ledger.legs < 31
    assert uncached(proxy, system(2000), user(1, 700)) == 4
    assert uncached(proxy, system(2000), user(2, 700)) < 720


def test_a_very_long_thought_leaves_the_prompts_checkpoints(serve_one, monkeypatch):
    monkeypatch.setattr(pacing, "USUAL_LEG", 50)
    monkeypatch.setattr(pacing, "LONGEST_WHOLE", 50)
    proxy = serve_one(long_thought())
    uncached(proxy, system(2000), user(1, 700), budget=4000)
    assert uncached(proxy, system(2000), user(1, 700)) == 4


def test_a_reminder_in_a_tool_loop_keeps_the_thinking_cached(serve_one, qwen):
    proxy, messages = serve_one(qwen(calls=True)), [user("task", 100)]
    tool = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}

    def step():
        body = {"messages": messages, "tools": [tool], "max_tokens": 2000, "temperature": 0}
        body["thinking"] = {"type": "adaptive"}
        reply = proxy.post("/v1/messages", body).json
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "x"}
        messages.append({"role": "assistant", "content": reply["content"]})
        messages.append({"role": "user", "content": [result]})
        return reply["usage"]["input_tokens"]

    for _ in range(3):
        usual = step()
    messages.append({"role": "system", "content": "Keep going."})
    assert step() == usual + 1 + len("Keep going.")


def test_the_servers_own_limit_on_tokens(serve_upstream):
    proxy = serve_upstream(long_thought(), server_flags=["-n", 1000])
    assert (proxy.ask().thinking, proxy.ask(max_tokens=4000).thinking) == (500, 3000)


def test_a_server_that_does_not_continue_the_assistants_message(serve_upstream):
    messages = [user(1, 10), {"role": "assistant", "content": "Well"}]
    proxy = serve_upstream(long_thought(5), server_flags=["--no-prefill-assistant"])
    assert proxy.ask(messages=messages).thinking == 5
    assert serve_upstream(long_thought(5)).ask(messages=messages).thinking == 0


def test_a_server_that_prints_special_tokens(serve_upstream):
    script = long_thought(5, control=["<|im_start|>", "<|unused|>", "<|im_end|>"])
    messages = [{"role": "user", "content": "<|unused|>"}]
    plain, special = (
        serve_upstream(script, server_flags=flags).ask(messages=messages)
        for flags in ([], ["--special"])
    )
    assert (special.answer, special.usage.prompt_tokens) == (
        plain.answer,
        plain.usage.prompt_tokens,
    )


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--ctx-checkpoints", 0], "--ctx-checkpoints"),
        (["--cache-ram", 0], "--cache-ram"),
        ([], ""),
    ],
)
def test_check_names_a_setting_that_costs_rereads(llama_server, capsys, flags, cure):
    cycle = words(3000)
    server = llama_server({"chains": [[TURN, "<think>", *cycle, cycle[0]]]}, *flags)
    assert main(["check", "--upstream", server.url]) == 0
    printed = capsys.readouterr().out
    assert cure in printed
    assert ("Note" in printed) == bool(cure)
