"""Settings: their units, files, precedence and rules."""

import pytest

from swath.api.config_files import load_configuration
from swath.model.errors import SwathError
from swath.model.resources import Gpus, Resources
from swath.model.rules import resources_by_attempt
from swath.model.settings import parse_layer, parse_setting

GB = 1024**3


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "swath").mkdir()

    def load(project="", user="", profile=None, **flags):
        for path, content in (("swath.toml", project), ("swath/swath.toml", user)):
            (tmp_path / path).write_bytes(content.encode() if type(content) is str else content)
        return load_configuration(parse_layer(flags, "flags"), "a flag", profile)

    return load


def ladder(configuration):
    return resources_by_attempt(configuration.settings, configuration.rules)


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        *(("memory", typed, (4 * GB,)) for typed in ("4G", "4 GB", "4gib", "4096M")),
        ("memory", "0.5G, 8G", (GB // 2, 8 * GB)),
        *(("time", typed, (5400,)) for typed in ("90m", "1:30:00", "1h30m", "1.5 hours")),
        ("time", "2-00:00:01", (172_801,)),
        ("gpus", "a100:2", (Gpus(2, "a100"),)),
        ("submit_rate", "10/min", 6),
        ("group", "auto", None),
        ("cluster_options", "--qos=x --comment 'a b'", ("--qos=x", "--comment", "a b")),
        ("env", ["A=b=c", "E="], {"A": "b=c", "E": ""}),
    ],
)
def test_values_as_people_type_them(name, typed, value):
    assert parse_setting(name, typed, "here") == value


@pytest.mark.parametrize(
    ("name", "typed", "message"),
    [
        *(("memory", typed, "not a size") for typed in (4, "4", "0G", "-1G", "4 gigs", "")),
        *(("time", typed, "not a time") for typed in (90, "0s", "soon", "-5m", "9" * 400 + "h")),
        ("memory", "1,5G", "'1' is not a size"),
        ("time", "1:30", "Write 1:30:00 or 0:1:30"),
        *(("cpus", typed, "not a whole number") for typed in (0, 1.5, True, [])),
        ("on_error", "stpo", "Did you mean 'stop'"),
        ("env", "A", "NAME=VALUE"),
        ("cluster_options", "--comment 'a", "No closing quotation"),
        ("submit_rate", "10", "not a rate"),
    ],
)
def test_a_bad_value_is_refused(name, typed, message):
    with pytest.raises(SwathError, match=f"^here: .*{message}"):
        parse_setting(name, typed, "here")


def test_later_layers_win(load):
    user = "retries = 1\npack = 1\narray = 1\ngroup = 1\n[profile.p]\narray = 3\ngroup = 3"
    project = "pack = 2\narray = 2\ngroup = 2\n[profile.other]\npack = 9\n[process.x]\npack = 6"
    configuration = load(project, user, "p", group=4)
    settings = configuration.settings
    assert (settings.retries, settings.pack, settings.array, settings.group) == (1, 2, 3, 4)
    process = configuration.for_process("x", {"group": 5, "pack": 5})
    assert (process.group, process.pack) == (5, 6)


def test_env_merges_and_setup_and_cluster_options_add_up(load):
    user = 'setup = "a"\ncluster_options = "-x"\nenv = { A = 1, B = 1 }'
    settings = load('setup = ["b", "c"]', user, env="B=2", cluster_options="-y z").settings
    assert settings.env == {"A": "1", "B": "2"}
    assert settings.setup == ("a", "b", "c")
    assert settings.cluster_options == ("-x", "-y", "z")


def test_rules_apply_last_in_order_and_to_each_attempt(load):
    project = """
        [[rule]]
        over = { time = "12h" }
        queue = "long"
        [[profile.p.rule]]
        over = { time = "12h", gpus = 0 }
        queue = "gpu"
        cluster_options = "--qos=x"
    """
    flags = {"time": "12h,13h", "queue": "mine", "retries": 3}
    assert [each.queue for each in ladder(load(project, gpus=1, **flags))] == ["mine", "long"]
    assert [each.queue for each in ladder(load(project, profile="p", **flags))] == ["mine", "long"]
    last = ladder(load(project, profile="p", gpus=1, cluster_options="-a", **flags))[-1]
    assert (last.queue, last.cluster_options) == ("gpu", ("-a", "--qos=x"))


def test_caps_hold_for_every_attempt(load):
    configuration = load('max_memory = "3G"', memory="2G,8G,16G", retries=2)
    assert ladder(configuration) == (Resources(memory=2 * GB), Resources(memory=3 * GB))


def test_a_file_saved_by_notepad_reads_like_a_clean_one(load):
    settings = load('\ufeffmemory = "4G"\r\nsetup = """\r\nécho a\r\nb"""').settings
    assert (settings.memory, settings.setup) == ((4 * GB,), ("écho a\nb",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('memroy = "4G"', "unknown setting 'memroy'. Did you mean 'memory'"),
        ("max-jobs = 4", "Did you mean 'max_jobs'"),
        ("[profiles.p]\ncpus = 1", "Did you mean 'profile'"),
        ("[profile.unused]\ncups = 1", r"\[profile.unused\]: unknown setting 'cups'"),
        ("[profile]\ncpus = 1", r"go under \[profile.NAME\]"),
        ('[process.x]\nstore = "here"', "holds for a whole run"),
        ('[rule]\nqueue = "q"', "double brackets"),
        ('[[rule]]\nover = { tiem = "1h" }\nqueue = "q"', "rule 1: a rule cannot test 'tiem'"),
        ("[[rule]]\nretries = 1", "a rule cannot set 'retries'"),
        ('[[rule]]\nover = { time = "1h" }', "sets nothing"),
        ("cpus = 1\nmemory = 4G", "not valid TOML.*line 2"),
        ("memory = \u201c4G\u201d", "straight quotes"),
        ("cpus =\xa01", "no-break space"),
        ("cpus = 1".encode("utf-16"), "Save it again as UTF-8"),
        pytest.param("#" * (1024**2 + 1), "over 1 MB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, content, message):
    with pytest.raises(SwathError, match=f"^swath.toml.*{message}"):
        load(content)


def test_an_unknown_profile_is_refused(load):
    with pytest.raises(SwathError, match=r"no \[profile.bgi\].*Did you mean 'big'"):
        load("[profile.big]", profile="bgi")


def test_a_store_from_a_flag_or_a_profile_must_be_named_to_later_commands(load):
    project = 'store = "a"\n[profile.p]\nstore = "b"'
    calls = [load(project), load(project, profile="p"), load(project, store="c")]
    assert [each.flags_to_find_runs()[:1] for each in calls] == [[], ["--store"], ["--store"]]


def test_a_label_stands_between_a_decorator_and_the_processs_own_table(load):
    configuration = load(
        "[label.big]\ncpus = 8\nretries = 2\n[process.a]\nretries = 3\n[process.c]\nlabel = 'big'",
        user="[label.big]\ncpus = 4\npack = 5",
    )
    decorated = parse_layer({"label": "big", "cpus": 2, "retries": 1, "group": 7}, "here")
    found = [
        configuration.for_process(name, layer)
        for name, layer in [("a", decorated), ("b", decorated), ("c", {}), ("d", {})]
    ]
    assert [(each.cpus, each.retries, each.pack, each.group) for each in found] == [
        ((8,), 3, 5, 7),
        ((8,), 2, 5, 7),
        ((8,), 2, 5, None),
        ((None,), 0, 1, None),
    ]
    with pytest.raises(SwathError, match=r"\[label.a\]: a label cannot have a label"):
        load("[label.a]\nlabel = 'b'")


def test_the_file_beside_a_workflow_is_read_once_below_the_current_folders(load, tmp_path):
    load("retries = 1\nsetup = 'here'", user="pack = 2\ngroup = 2")
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/swath.toml").write_text("retries = 3\ngroup = 3\nsetup = 'lab'\nstore = 's'")
    (tmp_path / "linked.py").symlink_to("lab/w.py")
    for path in ("lab/w.py", "linked.py"):
        configuration = load_configuration({}, "a flag", workflow=path)
        found = configuration.settings
        assert (found.pack, found.group, found.retries, found.setup) == (2, 3, 1, ("lab", "here"))
        assert configuration.flags_to_find_runs() == ["--store", "s"]
    for path in ("w.py", str(tmp_path / "w.py")):
        assert load_configuration({}, "a flag", workflow=path).settings.setup == ("here",)
