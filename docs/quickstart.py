"""From a data frame to both verdicts, on the diabetes data of Efron and others (2004)."""

import arviz as az

import pymc_bias as pb

data = pb.load_diabetes()
full = "progression ~ bmi + ltg + bp + sex + hdl + age + glu"
reduced = "progression ~ bmi + ltg + bp + sex + hdl"

# 1. Model bias: is the model without age and glucose the better one?
print(pb.model_bias(full, reduced, data), end="\n\n\n")

# The same question as a PyMC model. pm.sample(model=model) works too, but exact draws are instant.
model = pb.bias_model(full, reduced, data)
idata = pb.sample_exact(model, random_seed=1)
print(az.summary(idata, var_names=["beta", "sigma", "delta"], kind="stats"), end="\n\n")
print(pb.check_draws(idata, model), end="\n\n\n")

# 2. Selection bias: does the best of 45 interactions really improve on the main effects?
predictors = data.columns.drop("progression")
formulas = {"main effects": "progression ~ ."}
for place, first in enumerate(predictors):
    for second in predictors[:place]:
        formulas[f"{first}:{second}"] = f"progression ~ . + {first}:{second}"
loos = pb.candidate_loo(formulas, data)
table = az.compare(loos)
print(pb.correct_comparison(table, "main effects", models=loos), end="\n\n\n")

# 3. Forward search over all main effects and interactions, with a validated score.
print(pb.forward_search("progression ~ .**2", data))
