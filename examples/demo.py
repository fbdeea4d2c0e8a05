"""The effect of a job-training programme, from observational data, beside the experiment's answer.

The National Supported Work programme was randomised, so its effect on 1978 earnings is known.
Following LaLonde (1986) and Dehejia and Wahba (1999), this replaces its controls with 15,992 survey
respondents who differ greatly from the trainees, and sees whether balancing recovers the effect.

    python examples/demo.py OUTPUT_DIR
"""

import logging
import sys
import textwrap
import warnings
from pathlib import Path

import pandas as pd
from causaldata import cps_mixtape, nsw_mixtape

import counterpoise as cp

COVARIATES = "age,educ,black,hisp,marr,nodegree,re74,re75,jobless74,jobless75"


def trainees_and_survey() -> pd.DataFrame:
    trainees = nsw_mixtape.load_pandas().data.query("treat == 1")
    table = pd.concat([trainees, cps_mixtape.load_pandas().data], ignore_index=True)
    return table.assign(jobless74=table.re74 == 0, jobless75=table.re75 == 0)


def raw_difference(table: pd.DataFrame) -> float:
    means = table.groupby("treat").re78.mean()
    return float(means[1] - means[0])


def main(output: str) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("counterpoise").setLevel(logging.INFO)
    table = trainees_and_survey()
    path = Path(output, "training.parquet")  # kept, to try the command on
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path)
    result = cp.patt(
        path,
        treatment="treat",
        covariates=COVARIATES,
        outcomes=["re78"],
        method="entropy",
        output=output,
        overwrite=True,
        pipeline_options=["--runner=FnApiRunner"],  # a file this small would run without Beam
    )
    (found,) = result.summary["estimates"]
    experiment = raw_difference(nsw_mixtape.load_pandas().data)
    print("\nEffect of training on 1978 earnings, in dollars")
    print(f"  raw difference from the survey  {raw_difference(table):8,.0f}")
    print(f"  after entropy balancing         {found['estimate']:8,.0f}", end="")
    print(f"   (95% interval {found['ci_low']:,.0f} to {found['ci_high']:,.0f})")
    print(f"  randomised experiment           {experiment:8,.0f}")
    for warning in result.summary["warnings"]:
        print("\n" + textwrap.fill(f"Warning: {warning}", 100))
    print(f"\nReport: {Path(output, 'report.html')}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    warnings.simplefilter("ignore", cp.CounterpoiseWarning)  # printed below the answer instead
    main(sys.argv[1])
