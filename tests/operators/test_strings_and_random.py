import numpy as np
import onnx
import pytest
from graphs import assert_close, check, parse, run


def cast(source, target, number):
    return f"({source}[?] x) => ({target}[?] y) {{ y = Cast <to = {number}> (x) }}"


def test_numbers_are_read_from_strings(minirt):
    texts = np.array(["3.5", "-1e-5", " +7", "INF", "-inf", "NaN"])
    expected = np.array([3.5, -1e-5, 7, np.inf, -np.inf, np.nan], np.float32)
    assert_close(run(minirt, cast("string", "float", 1), x=texts), {"y": expected})
    whole = run(minirt, cast("string", "int64", 7), x=np.array(["9007199254740993", "-100.5"]))
    assert_close(whole, {"y": [2**53 + 1, -100]})
    assert "'1x' is not" in run(minirt, cast("string", "int64", 7), x=np.array(["1x"]), code=4)


def test_numbers_are_written_as_strings(minirt):
    check(minirt, cast("float", "string", 8), x=np.array([0.1, -2, np.inf, np.nan], np.float32))
    check(minirt, cast("int64", "string", 8), x=np.array([2**63 - 1, -5]))
    third = run(minirt, cast("double", "string", 8), x=np.array([1 / 3]))
    assert float(third["y"][0]) == 1 / 3


def test_strings_are_compared_chosen_and_joined(minirt):
    graph = """(string[2, 1] a, string[3] b) => (string[2, 3] y) {
      same = Equal(a, b)
      both = StringConcat(a, b)
      y = Where(same, a, both) }"""
    check(minirt, graph, a=np.array([["ab"], [""]]), b=np.array(["", "ab", "é"]))


@pytest.mark.parametrize(("delimiter", "most"), [("", -1), ("", 1), ("--", -1), ("--", 0)])
def test_strings_are_split_as_in_python(minirt, delimiter, most):
    texts = ["  a  b--c ", "", "----", "x"]
    graph = f"""(string[4] x) => (string[4, ?] y, int64[4] n) {{
      y, n = StringSplit <delimiter = "{delimiter}", maxsplit = {most}> (x) }}"""
    rows = [text.split(delimiter or None, most) for text in texts]
    counts = [len(row) for row in rows]
    padded = [row + [""] * (max(counts) - len(row)) for row in rows]
    assert_close(run(minirt, graph, x=np.array(texts)), {"y": padded, "n": counts})


def test_case_is_changed_beyond_ascii(minirt):
    graph = """(string[3] x) => (string[?] y) {
      y = StringNormalizer <case_change_action = "UPPER", stopwords = ["été"]> (x) }"""
    assert_close(run(minirt, graph, x=np.array(["ÉTÉ", "Köln", "да"])), {"y": ["KÖLN", "ДА"]})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_of_words_are_weighted(minirt, mode):
    graph = f"""(string[2, 9] x) => (float[2, 5] y) {{
      y = TfIdfVectorizer <mode = "{mode}", min_gram_length = 1, max_gram_length = 3,
          max_skip_count = 2, ngram_counts = [0, 2, 6], ngram_indexes = [4, 0, 1, 3, 2],
          pool_strings = ["a", "b", "a", "b", "c", "c", "a", "b", "a"],
          weights = [0.5, 2.0, 3.0, 4.0, 5.0]> (x) }}"""
    check(minirt, graph, x=np.array([list("ababacacc"), list("ccacbcaxb")]))


def test_a_seed_fixes_the_draws_and_each_trip_has_new_ones(minirt):
    graph = """() => (float[2, 20000] y) {
      y = Loop(two, "") <body = b (int64 i, bool c) => (bool c, float[20000] r) {
        r = RandomNormal <shape = [20000], mean = 3.0, scale = 2.0, seed = 1.0> () }> }"""
    first, second = (run(minirt, parse(graph, two=np.array(2)))["y"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert abs(np.corrcoef(first)[0, 1]) < 0.03
    np.testing.assert_allclose([first.mean(), first.std()], [3, 2], atol=0.05)


def test_draws_follow_their_distributions(minirt):
    graph = """(float[20000] p, float[1, 3] logits) => (double[] u, float[] b, int32[] m) {
      u = RandomUniformLike <low = -1.0, high = 3.0, dtype = 11, seed = 1.0> (p)
      b = Bernoulli <seed = 2.0> (p)
      m = Multinomial <sample_size = 20000, seed = 3.0> (logits) }"""
    logits = np.array([[500, -np.inf, 500 + np.log(3)]], np.float32)
    found = run(minirt, graph, p=np.full(20000, 0.2, np.float32), logits=logits)
    np.testing.assert_allclose(np.quantile(found["u"], [0, 0.25, 1]), [-1, 0, 3], atol=0.05)
    np.testing.assert_allclose(found["b"].mean(), 0.2, atol=0.015)
    np.testing.assert_allclose(np.bincount(found["m"][0]) / 20000, [0.25, 0, 0.75], atol=0.015)


def matching(pattern):
    model = parse("(string[?] x) => (bool[?] y) { y = RegexFullMatch(x) }")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("pattern", pattern))
    return model


@pytest.mark.parametrize("pattern", [r"\pL+", r"(?i)é.", r"\d{2,}|", r"a.c"])
def test_patterns_match_whole_strings_of_unicode(minirt, pattern):
    check(minirt, matching(pattern), x=np.array(["Éa", "éé", "123", "", "a\nc", "a€c", "abcd"]))


def test_no_pattern_takes_exponential_time_or_deep_recursion(minirt):
    x = np.array(["a" * 200_000, "a" * 200_000 + "b"])
    assert run(minirt, matching("(a|aa)*(a*)*b"), x=x)["y"].tolist() == [False, True]
    assert "pattern is not valid" in run(minirt, matching(r"(a)\1"), x=x, code=range(3, 5))
