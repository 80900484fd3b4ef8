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

    def run_out_of_space(self, target, **options):
        Path(target).write_text("half")
        raise OSError("no space")

    monkeypatch.setattr(xr.Dataset, "to_netcdf", run_out_of_space)
    with pytest.raises(OSError, match="no space"):
        pb.save(pb.model_bias("y ~ b", "y ~ 1", data), file)
    assert pb.load(file) == bias
    assert list(tmp_path.iterdir()) == [file]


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
