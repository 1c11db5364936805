import pytest

from perdure import InvalidInput
from perdure._base.config import read_config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_models_folder_is_relative_to_the_store(tmp_path, encoding):
    (tmp_path / "config.toml").write_text('model = "./mine"\r\n', encoding)
    assert read_config(str(tmp_path)).model == str(tmp_path / "mine")


def test_the_environment_overrides_the_file(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('model = "acme/one"')
    monkeypatch.setenv("PERDURE_MODEL", "acme/two")
    assert read_config(str(tmp_path)).model == "acme/two"


@pytest.mark.parametrize("text", ["model = ", 'modle = "x"', "model = 3"])
def test_an_invalid_setting_is_reported_with_the_file_name(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InvalidInput, match=r"config\.toml"):
        read_config(str(tmp_path))
