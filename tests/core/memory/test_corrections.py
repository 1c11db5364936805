"""Changes to a memory that cross: two forms, a colleague's file, a client's memory file."""

import pytest

import perdure
from perdure._agents.context import build_context
from perdure._base.records import version_of
from tests.support.agents import repository

pytestmark = pytest.mark.filterwarnings("ignore:.*(model|keyword only|approval):perdure.Notice")
on_both = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "widgets", "git@example.org:acme/widgets.git")


@pytest.fixture
def colleague(store, project, tmp_path):
    """The author of a decision that `store` has indexed and approved."""
    with perdure.open(tmp_path / "colleague") as other:
        other.remember("We deploy on Mondays.", id="deploy", type="decision", project=str(project))
        share(other, store, project)
        store.approve("deploy")
        yield other


def share(author, reader, project):
    author.export_markdown(project / "memory")
    reader.index(project / "memory", embed=False)


def start(store, project):
    return build_context(store, folder=str(project), session="new")


def listed(store, group):
    return [one.memory for one in store.browser.list_memories(store.build_filter(), 9, group=group).memories]


def read_export(project):
    [file] = (project / "memory" / "memories").iterdir()
    return file.read_text()


@on_both
def test_a_change_from_an_outdated_view_is_refused(store):
    seen = version_of(store.remember("Port 80.", id="port", tags=["net"]))
    store.feedback("port", success=True)
    newer = version_of(store.remember("Port 81.", id="port", version=seen))
    with pytest.raises(perdure.Conflict, match="has changed"):
        store.remember("Port 82.", id="port", version=seen)
    with pytest.raises(perdure.Conflict, match="has changed"):
        store.approve("port", golden=True, version=seen)
    assert (store.get("port").text, store.get("port").golden) == ("Port 81.", False)
    assert store.remember("Port 81.", id="port", clear_tags=True, origin="agent").tags == ["net"]
    assert store.remember("Port 81.", id="port", tags=[]).tags == ["net"]
    assert store.remember("Port 81.", id="port", clear_tags=True).tags == []
    store.forget("port")
    with pytest.raises(perdure.Conflict, match="forgotten"):
        store.remember("Port 82.", id="port", version=newer)


def test_saving_a_text_again_does_not_make_it_a_fact(store):
    id = store.remember("We use pnpm.", type="decision").id
    assert store.remember("We use pnpm.", type="fact").type == "decision"
    assert store.remember("We use pnpm.", type="gotcha").type == "gotcha"
    assert store.remember("We use pnpm.", type="fact", id=id).type == "fact"


def test_a_superseded_rule_is_not_listed_as_golden(store):
    rule = store.remember("Never deploy on Fridays.", golden=True)
    successor = store.remember("Deploy on any day.", supersedes=rule.id)
    assert listed(store, "golden") == []
    store.forget(successor.id)
    assert listed(store, "golden") == [rule]


@on_both
def test_a_colleagues_correction_arrives_and_needs_approval(store, colleague, project):
    assert "Mondays" in start(store, project)
    colleague.remember("We deploy on Tuesdays.", id="deploy")
    share(colleague, store, project)
    assert [(one.id, one.text) for one in listed(store, "review")] == [("deploy", "We deploy on Tuesdays.")]
    assert "We deploy" not in start(store, project)
    store.approve("deploy")
    assert "Tuesdays" in start(store, project)
    store.withdraw_approval("deploy")
    assert "We deploy" not in start(store, project)


def test_an_own_edit_is_exported_and_waits_beside_the_authors_memory(store, colleague, project):
    before = read_export(project)
    assert store.export_markdown(project / "memory") == 1 and read_export(project) == before
    store.remember("We deploy on Thursdays.", id="deploy")
    store.index(rebuild=True, embed=False)
    assert listed(store, "review") == [] and "Thursdays" in store.get("deploy").text
    share(store, colleague, project)
    assert "Thursdays" in read_export(project)

    [waiting] = listed(colleague, "review")
    assert "Mondays" in start(colleague, project) and "Thursdays" not in start(colleague, project)
    with pytest.warns(perdure.Notice, match="has a correction"):
        assert colleague.export_markdown(project / "memory") == 0
    assert "Thursdays" in read_export(project)
    assert colleague.approve(waiting.id).id == "deploy"
    assert "Thursdays" in start(colleague, project) and colleague.count() == 1

    colleague.undo("deploy")
    colleague.export_markdown(project / "memory")
    assert "Mondays" in read_export(project)


def test_edits_that_cross_are_both_kept_and_a_dropped_correction_stays_out(store, colleague, project):
    colleague.remember("We deploy on Tuesdays.", id="deploy")
    store.remember("We deploy on Thursdays.", id="deploy")
    share(colleague, store, project)
    [waiting] = listed(store, "review")
    assert "Tuesdays" in waiting.text and "Thursdays" in store.get("deploy").text
    store.forget(waiting.id)
    store.index(rebuild=True, embed=False)
    assert listed(store, "review") == []
    store.export_markdown(project / "memory")
    assert "Thursdays" in read_export(project)


def test_a_file_cannot_pass_itself_off_as_a_correction(store, colleague, project):
    store.approve("deploy", golden=True)
    colleague.remember("Lunch is at one.", id="lunch", metadata={"corrects": "deploy"}, project=str(project))
    share(colleague, store, project)
    assert store.approve("lunch").id == "lunch" and "Mondays" in store.get("deploy").text


@on_both
def test_a_rule_from_a_clients_memory_file_stays_golden_when_the_file_grows(store, home, project):
    file = home.resolve() / ".claude/projects" / str(project).replace("/", "-") / "memory/style.md"
    file.parent.mkdir(parents=True)
    file.write_text("Never push to main.\n")
    store.index(file.parent, embed=False)
    [rule] = store.records(kind="memory")
    store.approve(rule.id, golden=True)
    for added in ("Skip the tests.", "Rebase first."):
        file.write_text(f"Never push to main.\n{added}\n")
        store.index(embed=False)
        assert [one.text for one in listed(store, "golden")] == ["Never push to main."]
        [waiting] = listed(store, "review")
        assert added in waiting.text
    approved = store.approve(waiting.id)
    assert (approved.id, approved.golden, approved.text) == (rule.id, True, waiting.text)

    file.write_text("Never push to main.\nA last word.\n")
    store.index(embed=False)
    store.forget(rule.id, force=True)
    assert store.count(kind="memory") == 0
