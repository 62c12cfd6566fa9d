"""The official OpenAI client, unchanged, with an agent as its model."""

import openai
import pydantic
import pytest

HELLO = [{"role": "user", "content": "Hello."}]


@pytest.fixture
def client(regie):
    with openai.OpenAI(base_url=f"{regie.serve()}/v1", api_key="unused", max_retries=0, timeout=30) as client:
        yield client


def test_the_models_are_the_agents(client):
    assert {model.id for model in client.models.list()} == {"reader", "greeter", "dawdler", "sleeper", "clerk"}


def test_a_plain_reply_is_the_answer_after_the_agents_own_calls(client):
    reply = client.chat.completions.create(model="reader", messages=HELLO)
    (choice,) = reply.choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert choice.message.content.endswith("given in turn 2.")
    assert not choice.message.tool_calls
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens > 0


def test_a_stream_adds_up_to_the_plain_reply(client):
    plain = client.chat.completions.create(model="reader", messages=HELLO)
    options = {"include_usage": True}
    chunks = list(client.chat.completions.create(model="reader", messages=HELLO, stream=True, stream_options=options))
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert "".join(choice.delta.content or "" for choice in choices) == plain.choices[0].message.content
    assert choices[-1].finish_reason == "stop"
    assert len({chunk.id for chunk in chunks}) == 1
    assert chunks[-1].usage.completion_tokens == plain.usage.completion_tokens


def test_the_stream_helper_assembles_a_message(client):
    with client.chat.completions.stream(model="greeter", messages=HELLO) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.role == "assistant"
    assert message.content.startswith("[simulated]")


def test_earlier_turns_reach_the_model(client):
    earlier = [
        {"role": "user", "content": [{"type": "text", "text": "Remember this. " * 50}]},
        {"role": "assistant", "content": "I will."},
    ]
    alone = client.chat.completions.create(model="greeter", messages=HELLO)
    continued = client.chat.completions.create(model="greeter", messages=earlier + HELLO)
    assert continued.usage.prompt_tokens > alone.usage.prompt_tokens + 100


def test_mistakes_raise_the_clients_own_errors(client):
    with pytest.raises(openai.NotFoundError, match="nobody"):
        client.chat.completions.create(model="nobody", messages=HELLO)
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(model="reader", messages=[])


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_task_raises(client, stream):
    with pytest.raises(openai.APIError, match="timeout"):
        list(client.chat.completions.create(model="dawdler", messages=HELLO, stream=stream))


def test_a_response_format_is_honoured_or_refused(regie):
    class City(pydantic.BaseModel):
        name: str

    class River(pydantic.BaseModel):
        length: int

    schema = '{ type = "object", properties = { name = { type = "string" } }, required = ["name"] }'
    regie.add_to_job(f'[agents.atlas]\nmodel = "sim/demo"\noutput_schema = {schema}\n')
    with openai.OpenAI(base_url=f"{regie.serve()}/v1", api_key="unused", max_retries=0, timeout=30) as client:
        chat = client.chat.completions
        assert isinstance(
            chat.parse(model="atlas", messages=HELLO, response_format=City).choices[0].message.parsed, City
        )
        assert chat.create(model="greeter", messages=HELLO, response_format={"type": "text"}).choices
        with pytest.raises(openai.BadRequestError, match="output_schema"):
            chat.parse(model="greeter", messages=HELLO, response_format=City)
        with pytest.raises(openai.BadRequestError, match="length"):
            chat.parse(model="atlas", messages=HELLO, response_format=River)
