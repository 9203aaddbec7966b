# shellcheck shell=bash
# The project's command may set PYTHONPATH anew, so every Python that it could start gets lab's plug-in by a .pth file too.
helpers=${BASH_SOURCE[0]%/*}
user_site=$(python3 -I -c 'import site; print(site.getusersitepackages())')
mkdir -p "$user_site"
for site in "$user_site" {/opt/deps{,/*},/workspace{,/*,/*/*}/{.,}venv}/lib/python*/site-packages; do
  [ ! -w "$site" ] || echo "import sys; sys.path.insert(0, '$helpers')" >"$site/lab_results.pth"
done
export PYTHONSAFEPATH=1 PYTHONPATH="$helpers${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="-p lab_results --continue-on-collection-errors --maxfail=0 $PYTEST_ADDOPTS"
unset helpers site user_site
