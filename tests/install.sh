#!/usr/bin/env bash
# Installs the committed code as a user would, with no extras, in clean environments outside the
# checkout: from a wheel built from the sdist, and from a git URL. Usage: install.sh PYTHON
set -euo pipefail
python=$1
repository=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

git clone --quiet "$repository" source
"$python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
printf 'task,state,action,reward,next_state\nann,home,walk,1,shop\nann,shop,walk,0,home\n' >log.csv

for requirement in dist/*.whl "git+file://$repository"; do
    "$python" -m venv --clear env
    env/bin/pip install --quiet "$requirement"
    env/bin/fastelrl fit log.csv --out model.npz
    env/bin/fastelrl policy model.npz | grep '^ann,home,walk,'
    env/bin/python - <<'PYTHON'
import fastelrl as fe

world = fe.domains.chain(1, rng=0)[0]
learner = fe.BayesianMBELRL(5, 2).partial_fit(0, world.sample(5000, rng=0))
assert fe.normalized_score(world, learner.policy(0)) > 0.99
try:
    fe.plot.basis(learner)
except ModuleNotFoundError as error:
    assert "pip install" in str(error), error
else:
    raise AssertionError("Matplotlib came without its extra")
PYTHON
    echo "works: $requirement"
done
