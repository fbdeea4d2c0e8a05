#!/usr/bin/env bash
# Install the last commit into a new environment, from a wheel and then from a git URL, and run it.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python3}" -m venv env
pip() { env/bin/python -m pip --quiet "$@"; }
pip install --upgrade pip
git clone --quiet "$repository" source
pip wheel --no-deps --wheel-dir dist ./source
rm -rf source

for requirement in dist/*.whl "git+file://$repository"; do
  pip install "$requirement"
  # The outcome is the covariate plus twice the treatment, so balancing must find exactly 2.
  env/bin/python -c "
import pandas as pd
rows = pd.DataFrame({'x': range(300)}).eval('t = (x % 3 == 0) & (x > 60)').eval('y = x + 2 * t')
rows.to_parquet('rows.parquet')"
  env/bin/counterpoise patt rows.parquet --treatment t --covariates x --outcomes y \
    --output out --overwrite 2>&1 | tee log
  if grep WARNING log; then exit 1; fi
  env/bin/python -c "
import counterpoise as cp
assert abs(cp.Result.load('out').estimates.estimate[0] - 2) < 1e-5"
  test -s out/report.html
  pip uninstall --yes counterpoise
done
