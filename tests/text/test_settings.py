"""What the files beside a text model, and its [text] table, come to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import batchline
from batchline import InvalidInputError
from tests.text import folders
from tests.text.folders import ENCODER, PLAIN, SENTENCE, embedding, modules, vectors, write

ABC = vectors("a b c")
PROMPTED = {
    "config_sentence_transformers.json": {"prompts": {"q": "query ", "no": ""}, "default_prompt_name": "q"}
}


@pytest.fixture
def ask(tmp_path):
    def ask(files, texts="a b c", graph=ENCODER, options=None, pairs=None, **parameters):
        inputs = {"text": texts} | ({"text_pair": pairs} if pairs else {})
        with batchline.load(write(tmp_path, files, graph), device="cpu", **options or {}) as model:
            return model.infer(inputs, **parameters)

    return ask


def close_to(actual, expected):
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"pooling_mode": "cls"}, ABC[0]),
        ({"pooling_mode": "lasttoken"}, ABC[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, ABC.sum(0) / 5**0.5),
        ({"pooling_mode": "weightedmean"}, np.arange(1, 6) @ ABC / 15),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, [*ABC.max(0), *ABC.mean(0)]),
    ],
)
def test_pooling_follows_its_file(ask, saved, expected):
    close_to(ask(PLAIN | modules() | {"1_Pooling/config.json": saved})["embedding"], [expected])


def test_the_table_beats_the_files(ask):
    table = {"pooling": "max", "normalize": False, "lowercase": True, "prompt": "D "}
    close_to(ask(PLAIN | SENTENCE, "A", options={"text": table})["embedding"], [vectors("d a").max(0)])


def test_lower_casing_follows_its_file(ask):
    files = PLAIN | SENTENCE | {"sentence_bert_config.json": {"do_lower_case": True}}
    close_to(ask(files, "A B")["embedding"], [embedding("a b")])


def test_the_default_prompt_is_used_unless_another_is_named(ask):
    files = PLAIN | SENTENCE | PROMPTED
    close_to(ask(files, "a")["embedding"], [embedding("query a")])
    close_to(ask(files, "a", prompt_name="no")["embedding"], [embedding("a")])
    with pytest.raises(InvalidInputError, match=r"expected one of \['q', 'no'\]"):
        ask(files, prompt_name="other")


def test_a_prompt_can_be_left_out_of_the_pooling(ask):
    pooling = {"1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False}}
    close_to(ask(PLAIN | modules() | PROMPTED | pooling)["embedding"], [ABC[1:].mean(0)])


def test_a_finished_embedding_is_used_as_it_is(ask):
    files = PLAIN | SENTENCE | modules("Dense", "Normalize")
    close_to(ask(files, graph=folders.summing("sentence_embedding"))["embedding"], [ABC.sum(0)])


def test_a_fixed_length_is_filled_with_padding_that_is_not_pooled(ask):
    graph = ENCODER.replace("length", "8")
    close_to(ask(PLAIN | SENTENCE, ["a", "b c"], graph)["embedding"], [embedding("a"), embedding("b c")])
    with pytest.raises(InvalidInputError, match="limit is 8"):
        ask(PLAIN | SENTENCE, "a " * 7, graph)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"tokenizer_config.json": {"model_max_length": 20}}, 20),
        ({"tokenizer_config.json": {"model_max_length": int(1e30)}}, 64),
        ({"config.json": {"max_position_embeddings": 66, "model_type": "roberta"}}, 64),
    ],
)
def test_the_limit_without_sentence_files(ask, files, limit):
    with pytest.raises(InvalidInputError, match=f"has 72 tokens, and the model's limit is {limit};"):
        ask(PLAIN | files, "a " * 70, folders.summing("logits"))


@pytest.mark.parametrize(
    ("files", "graph", "advice"),
    [
        ({}, ENCODER, "tokenizer.json"),
        (PLAIN, ENCODER, "set `pooling`"),
        (PLAIN | {"config.json": {}}, ENCODER, "set `max_tokens`"),
        (PLAIN, folders.summing("y"), "set `gives`"),
        (PLAIN | SENTENCE | modules("Dense"), ENCODER, "a Dense module, which the graph lacks"),
        (PLAIN | SENTENCE | {"tokenizer.json": b"{"}, ENCODER, "tokenizer.json can't be read"),
        (PLAIN | SENTENCE | {"modules.json": {"a": 1}}, ENCODER, "modules.json can't be used"),
        (PLAIN, ENCODER.replace("last_hidden_state", "logits"), "can't give a text's labels"),
        (PLAIN, ENCODER.replace("attention_mask", "bbox"), "it needs 'bbox'"),
    ],
)
def test_what_is_unknown_is_never_guessed(ask, files, graph, advice):
    with pytest.raises(InvalidInputError, match=advice):
        ask(files, graph=graph)


def test_a_classifier_gives_labels(ask):
    config = {"config.json": {"max_position_embeddings": 64, "id2label": dict(enumerate("xyz"))}}
    texts = ["a b c", "d", "b b b"]
    reply = ask(PLAIN | config, texts, folders.summing("logits"), top_k=1)
    odds = np.exp([vectors(text).sum(0) for text in texts])
    assert reply["label"].tolist() == [["xyz"[best].encode()] for best in odds.argmax(1)]
    close_to(reply["score"][:, 0], odds.max(1) / odds.sum(1))


def test_a_cross_encoder_scores_a_query_against_each_passage(ask):
    pairs, logits = ["a", "b c d", "c"], np.array([2, 4, 2])
    close_to(ask(PLAIN, "a b", folders.CROSS_ENCODER, pairs=pairs)["score"], 1 / (1 + np.exp(-logits)))
    raw = {"config_sentence_transformers.json": {"activation_fn": "torch.nn.modules.linear.Identity"}}
    close_to(ask(PLAIN | raw, ["a"] * 3, folders.CROSS_ENCODER, pairs=pairs)["score"], logits)
    with pytest.raises(InvalidInputError, match="got 2 and 3"):
        ask(PLAIN, ["a", "b"], folders.CROSS_ENCODER, pairs=pairs)


def test_a_score_gets_no_second_sigmoid(ask):
    graph = folders.CROSS_ENCODER.replace(
        "logits = ReduceSum(types, tokens)", "sum = ReduceSum(types, tokens)\nlogits = Sigmoid(sum)"
    )
    close_to(ask(PLAIN, "a", graph, pairs=["b"])["score"], [1 / (1 + np.exp(-2))])


def test_a_regression_gives_its_own_value(ask):
    config = {"config.json": {"max_position_embeddings": 64, "problem_type": "regression"}}
    close_to(ask(PLAIN | config, "a", folders.CROSS_ENCODER, pairs=["b"])["score"], [2])


def test_every_file_may_start_with_a_bom(ask):
    files = {name: b"\xef\xbb\xbf" + folders.as_bytes(saved) for name, saved in (PLAIN | SENTENCE).items()}
    close_to(ask(files)["embedding"], [embedding("a b c")])


def test_an_empty_labels_file_is_named(ask):
    with pytest.raises(InvalidInputError, match=r"labels\.txt is empty"):
        ask(PLAIN | {"labels.txt": b""}, graph=folders.summing("logits"))
