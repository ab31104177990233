from xml.etree import ElementTree

from markdown_it import MarkdownIt

from evalkit.results.gates.verdicts import junit_xml, verdicts_markdown

AWKWARD = "<script>a|b</script> *[x](y)* `&amp;` \\"


def gate(verdict, exit_code):
    return {"verdict": verdict, "exit_code": exit_code, "sentence": f"It is {verdict}."}


def test_junit_fails_exactly_the_runs_that_exit_with_a_failure():
    gates = [gate("pass", 0), gate("fail", 1), gate("inconclusive", 4), gate("inconclusive", 0), None]
    suite = ElementTree.fromstring(junit_xml([*(("run", one, None) for one in gates), ("run", None, "crashed")]))[0]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "failure", "system-out", "skipped", "error"]
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["6", "2", "1", "1"]
    assert suite[1][0].get("message") == "It is fail."


def test_names_and_errors_stay_text_in_xml():
    case = ElementTree.fromstring(junit_xml([(AWKWARD, None, "\x1b[31m\udc80")]))[0][0]
    assert (case.get("name"), case[0].text) == (AWKWARD, "\ufffd[31m\ufffd")


def test_names_and_errors_stay_text_in_markdown():
    markdown = verdicts_markdown([(AWKWARD, None, "two\nlines"), ("b", gate("pass", 0), None)], 1000)
    tokens = MarkdownIt().enable("table").parse(markdown)
    cells = [
        "".join(part.content for part in token.children if part.type == "text") for token in tokens if token.children
    ]
    assert cells[4:] == [AWKWARD, "error", "two lines", "b", "pass", "It is pass."]
