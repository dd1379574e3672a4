"""The setting, and the cipher."""

import base64
import pickle

import pytest

from sagaflow import ConfigurationError, MissingKey
from sagaflow.core.values.encryption import Keys, read_keys
from sagaflow.settings import load_settings
from tests.data.support import NEW, OLD

TEXTS = ["", "x", "enc:", "enc::x", "enc:0123abcd:AAAA", "nul \0 and \ud800", "é" * 100_000]
URL_SAFE = base64.urlsafe_b64encode(b"\xfb\xff" * 16).decode()


def keys_from(given):
    return load_settings(database_url="postgresql:///x", encryption_keys=given).cipher_keys


@pytest.mark.parametrize("keys", [Keys(), read_keys(OLD)])
def test_any_text_comes_back_as_it_was(keys):
    assert [keys.decrypt(keys.encrypt(text, "here"), "here") for text in TEXTS] == TEXTS
    assert keys.decrypt_bytes(keys.encrypt_bytes(b"\xff\0", "here"), "here") == b"\xff\0"


def test_the_stored_form_stays_readable():
    stored = "enc:0fb03a73:S0Gidzh0YRvOzuuuLqBzdMo2DGoVTxy5YSU3PBogo70u"
    assert read_keys(f"{NEW},{OLD}").decrypt(stored, "input", "order-1") == '{"total":"19.90"}'


def test_equal_values_in_two_places_do_not_look_alike_and_cannot_be_swapped():
    keys = read_keys(OLD)
    first, second = (keys.encrypt("true", "result", "run", seq) for seq in (1, 2))
    assert first != second
    for changed in (second, first[:-6] + "AAAA==", first[:-3]):
        with pytest.raises(MissingKey, match="was changed or moved"):
            keys.decrypt(changed, "result", "run", 1)


def test_a_missing_key_is_named_by_its_id():
    old, new = read_keys(OLD), read_keys(NEW)
    with pytest.raises(MissingKey, match=f"key {old.ids[0]}, and this process has {new.ids[0]}"):
        new.decrypt(old.encrypt("x"))


@pytest.mark.parametrize(
    "written",
    [f"{NEW},{OLD}", f" {NEW} , {OLD},\r\n", f'"{NEW}\n{OLD}"', f"{NEW[:-1]},{OLD}", [NEW, OLD]],
)
def test_keys_as_people_write_them(written):
    assert keys_from(written).ids == [*read_keys(NEW).ids, *read_keys(OLD).ids]


def test_either_base64_alphabet_is_the_same_key():
    standard = URL_SAFE.replace("-", "+").replace("_", "/")
    assert standard != URL_SAFE
    assert keys_from(URL_SAFE).ids == keys_from(standard).ids


@pytest.mark.parametrize("wrong", ["hunter2", "ab" * 32, f"{OLD},hunter2", "hunter2é", ",", [], 5])
def test_a_wrong_key_is_refused_and_not_quoted(wrong):
    with pytest.raises(ConfigurationError, match="openssl rand -base64 32") as refusal:
        keys_from(wrong)
    assert "hunter2" not in str(refusal.value)
    assert OLD not in str(refusal.value)


def test_settings_do_not_show_keys_and_reach_a_sweeper():
    settings = load_settings(database_url="postgresql:///x", encryption_keys=OLD)
    assert settings.cipher_keys
    assert OLD not in repr(settings)
    assert pickle.loads(pickle.dumps(settings)).cipher_keys.ids == settings.cipher_keys.ids
