import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_bias as pb
from pymc_bias.engines.conjugate.engine import ConjugateEngine
from pymc_bias.search.fingerprint import fingerprint_of
from pymc_bias.storage import files


@pytest.fixture
def file(tmp_path):
    return tmp_path / "checkpoint.nc"


@pytest.fixture
def scored(monkeypatch):
    """Gains an entry for each step that is worked out."""
    score, calls = ConjugateEngine.score, []
    monkeypatch.setattr(ConjugateEngine, "score", lambda *given: calls.append(1) or score(*given))
    return calls


def test_raising_max_terms_does_only_the_new_steps(data, file, scored):
    pb.forward_search("y ~ .", data, max_terms=2, folds=3, checkpoint=file)
    whole = pb.forward_search("y ~ .", data, max_terms=3, folds=3)
    for steps in (4, 0):
        scored.clear()
        resumed = pb.forward_search("y ~ .", data, max_terms=3, folds=3, checkpoint=file)
        assert (len(scored), str(resumed)) == (steps, str(whole))
        pd.testing.assert_frame_equal(resumed.table, whole.table, rtol=1e-12)
        pd.testing.assert_frame_equal(resumed.held_out, whole.held_out, rtol=1e-12)
    with xr.open_datatree(file, engine="h5netcdf") as tree:
        assert tree["steps/pointwise"].shape == (4, 80)


def test_another_search_or_a_result_is_refused_and_kept(data, file):
    call = {"model": "y ~ a + b", "data": data, "folds": 2, "checkpoint": file}
    pb.forward_search(**call)
    contents = file.read_bytes()
    for change in [
        {"data": data.assign(b=data.b + 1e-9)},
        {"data": data.assign(y=data.y + 1e-9)},
        {"model": "y ~ a + c"},
        {"offset": "d"},
        {"prior": pb.Normal(2)},
        {"inference": "mcmc"},
        {"method": "projection"},
        {"rule": "corrected"},
        {"estimates": "refit"},
        {"bias_factor": 1},
        {"force": "a"},
        {"random_seed": 1},
        {"folds": np.arange(80) % 2},
    ]:
        with pytest.raises(pb.InputError, match="not a checkpoint of this search"):
            pb.forward_search(**call | change)
    assert file.read_bytes() == contents
    pb.save(pb.forward_search(**call), file)
    contents = file.read_bytes()
    with pytest.raises(pb.InputError, match=r"is a saved result.*pb\.load"):
        pb.forward_search(**call)
    assert file.read_bytes() == contents


def test_a_fingerprint_rests_on_values_alone():
    one = {"scale": 2, "X": np.eye(2), "flag": True}
    same = {"flag": np.True_, "X": np.eye(2).T, "scale": np.float64(2), "later": None}
    assert fingerprint_of(one) == fingerprint_of(same)
    assert fingerprint_of(one) != fingerprint_of(one | {"X": np.eye(2).ravel()})


def test_an_unusable_place_is_found_before_any_work(data, tmp_path, scored):
    with pytest.raises(FileNotFoundError, match="absent'"):
        pb.forward_search("y ~ .", data, checkpoint=tmp_path / "absent" / "c.nc")
    assert not scored


@pytest.mark.parametrize("returns", [False, True])
def test_a_failed_write_never_ends_the_search(data, tmp_path, monkeypatch, returns):
    write, calls, folder = files.write, [], tmp_path / "disk"

    def lose_the_folder(*given):
        calls.append(1)
        if len(calls) == 2:
            shutil.rmtree(folder)
        if len(calls) == 1 or (returns and len(calls) == 4):
            folder.mkdir()
        write(*given)

    monkeypatch.setattr(files, "write", lose_the_folder)
    path = pb.forward_search("y ~ .", data, prior="flat", folds=2, checkpoint=folder / "c.nc")
    assert path.validated_elpd is not None
    assert any("checkpoint is behind" in caution for caution in path.cautions) != returns
