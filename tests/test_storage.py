import errno
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_bias as pb

STORED = Path(__file__).parent / "stored"


def test_delta_results_and_comparisons_survive(data, tmp_path):
    model = pb.bias_model("y ~ a + b", "y ~ a", data)
    results = [
        pb.model_bias("y ~ .", "y ~ a", data),
        pb.model_bias("y ~ .", ["y ~ a", "y ~ b"], data),
        pb.check_draws(pb.sample_exact(model), model),
        pb.compare(pb.candidate_loo({("a", 1): "y ~ a", "NA": "y ~ b", 3: "y ~ g"}, data), 3),
    ]
    for result in results:
        pb.save(result, tmp_path / "result.nc")
        loaded = pb.load(tmp_path / "result.nc")
        assert (type(loaded), str(loaded)) == (type(result), str(result))
    pd.testing.assert_frame_equal(loaded.table, result.table)
    pd.testing.assert_frame_equal(loaded.predict(data), result.predict(data))


def test_a_failed_write_leaves_the_old_file(data, tmp_path, monkeypatch):
    bias, file = pb.model_bias("y ~ a", "y ~ 1", data), tmp_path / "bias.nc"
    pb.save(bias, file)

    def run_out_of_space(descriptor):
        raise OSError(errno.ENOSPC, "no space")

    monkeypatch.setattr(os, "fsync", run_out_of_space)
    with pytest.raises(OSError, match="no space"):
        pb.save(pb.model_bias("y ~ b", "y ~ 1", data), file)
    assert pb.load(file) == bias
    assert list(tmp_path.iterdir()) == [file]


def test_ctrl_c_while_saving_is_raised_once_the_file_is_whole(request, data, tmp_path, monkeypatch):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.kill(os.getpid(), signal.SIGINT))
    bias = pb.model_bias("y ~ a", "y ~ 1", data)
    with pytest.raises(KeyboardInterrupt):
        pb.save(bias, tmp_path / "bias.nc")
    assert pb.load(tmp_path / "bias.nc") == bias


def test_saving_keeps_permissions_and_links(data, tmp_path):
    file, link = tmp_path / "bias.nc", tmp_path / "link.nc"
    file.touch()
    file.chmod(0o640)
    link.symlink_to(file)
    pb.save(bias := pb.model_bias("y ~ a", "y ~ 1", data), link)
    assert (file.stat().st_mode & 0o777, link.is_symlink(), pb.load(file)) == (0o640, True, bias)


def test_a_read_only_file_is_refused_and_kept(data, tmp_path):
    file, link = tmp_path / "kept.nc", tmp_path / "link.nc"
    path = pb.forward_search("y ~ a", data, checkpoint=file)
    contents = file.read_bytes()
    file.chmod(0o444)
    link.symlink_to(file)
    for place in (file, link):
        with pytest.raises(PermissionError, match=f"read-only.*{place.name}"):
            pb.save(path, place)
    with pytest.raises(PermissionError, match="read-only"):
        pb.forward_search("y ~ a", data, checkpoint=file)
    assert file.read_bytes() == contents


def test_a_bad_place_is_named_as_it_was_written(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bias = pb.model_bias("y ~ a", "y ~ 1", data)
    with pytest.raises(FileNotFoundError, match=r"No such folder.*: 'out/new'$"):
        pb.save(bias, "out/new/bias.nc")
    with pytest.raises(pb.InputError, match=r"^'\.' is a folder"):
        pb.save(bias, ".")
    with pytest.raises(FileNotFoundError, match=r": 'bias\.nc'$"):
        pb.load("bias.nc")


def test_any_zeroed_block_or_lost_ending_is_damage(data, tmp_path):
    pb.save(pb.forward_search("y ~ a + g", data, folds=2), file := tmp_path / "path.nc")
    good = file.read_bytes()
    starts = range(0, len(good), 4096)
    zeroed = [(good[:at] + bytes(4096) + good[at + 4096 :])[: len(good)] for at in starts]
    cut = [good[:at] for at in (*starts, *range(len(good) - 100, len(good)))]
    for contents in {*zeroed, *cut} - {good}:
        file.write_bytes(contents)
        with pytest.raises(pb.InputError, match="damaged"):
            pb.load(file)


def test_other_files_are_refused(data, tmp_path):
    pb.save(pb.model_bias("y ~ a", "y ~ 1", data), tmp_path / "good.nc")
    good = xr.load_dataset(tmp_path / "good.nc", engine="h5netcdf")
    good.assign_attrs(pymc_bias_format=99).to_netcdf(tmp_path / "Upgrade.nc", engine="h5netcdf")
    good.drop_attrs().to_netcdf(tmp_path / "not written.nc", engine="h5netcdf")
    (tmp_path / "damaged.nc").write_bytes((tmp_path / "good.nc").read_bytes()[:500])
    pb.forward_search("y ~ a", data, checkpoint=tmp_path / "checkpoint.nc")
    for problem in ("Upgrade", "not written", "damaged", "checkpoint"):
        (tmp_path / f"{problem}.nc").replace(tmp_path / "file.nc")
        with pytest.raises(pb.InputError, match=problem):
            pb.load(tmp_path / "file.nc")


@pytest.mark.parametrize("kind", ["conjugate", "glm", "shrinkage", "projection", "comparison"])
def test_format_1_files_still_predict(kind):
    rows, expected = pd.read_csv(STORED / "rows.csv"), pd.read_csv(STORED / "log_predictive.csv")
    result = pb.load(STORED / f"v1_{kind}.nc")
    np.testing.assert_allclose(result.log_predictive(rows), expected[kind])
    assert result.verdict


def test_other_format_1_files_still_open():
    assert pb.load(STORED / "v1_biases.nc")["y ~ a"].threshold == 2
    assert pb.load(STORED / "v1_check.nc").passed
    assert pb.load(STORED / "v1_own.nc").draws().posterior.sizes["draw"] == 50
