import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tsad_jax.runtime import cache_folder
from tsad_jax.runtime.cache_folder import CacheFolder

HASH, VALUE = "0123456789abcdef" * 4, bytes(968)  # an entry of 1000 bytes


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("damage", [lambda x: x[:500], lambda x: b"", lambda x: x[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss_until_it_is_put_again(tmp_path, damage):
    cache = CacheFolder(tmp_path, max_size=-1)
    cache.put("a", VALUE)
    (path,) = files_in(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("a") is None
    cache.put("a", VALUE)
    assert cache.get("a") == VALUE


def test_the_entry_that_was_unused_for_longest_goes(tmp_path):
    cache = CacheFolder(tmp_path, max_size=2500)
    for key in "ab":
        cache.put(key, VALUE)
    for path in files_in(tmp_path):
        os.utime(path, (0, 0))
    cache.get("a")
    cache.put("c", VALUE)
    cache.put("too large", 3 * VALUE)
    assert [cache.get(key) for key in ("a", "b", "c", "too large")] == [VALUE, None, VALUE, None]


@pytest.mark.parametrize("named", [True, False])
def test_old_entries_count_and_other_files_stay(tmp_path, monkeypatch, named):
    ours = [f"traced/{HASH}", f"jit_call-{HASH}-cache", f"tsad-programs/.{HASH}.1f.tmp"]
    others = ["notes-cache", HASH, "traced/notes.txt", "tsad-programs/notes.txt", f"mine/{HASH}"]
    (others if named else ours).append(f"jit_step-{HASH}-cache")
    if not named:
        monkeypatch.setattr(cache_folder, "default_folder", lambda: str(tmp_path))
    for name in ours + others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(VALUE)
    CacheFolder(tmp_path, max_size=len(ours) * len(VALUE)).trim()
    assert len(files_in(tmp_path)) == len(ours + others)
    CacheFolder(tmp_path, max_size=0).trim()
    assert files_in(tmp_path) == sorted(tmp_path / name for name in others)


def test_many_users_of_a_small_folder_get_the_right_value_or_none(tmp_path):
    def use(number):
        cache, key = CacheFolder(tmp_path, max_size=3000), str(number % 5)
        cache.put(key, value := key.encode() * len(VALUE))
        return cache.get(key) in (value, None)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(use, range(120)))
    assert len(files_in(tmp_path)) <= 3


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    cache = CacheFolder(tmp_path / "file", max_size=2500)
    cache.put("a", VALUE)
    assert cache.get("a") is None
