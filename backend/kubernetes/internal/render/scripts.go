package render

import "github.com/stintml/stint/backend/kubernetes/internal/layout"

// unpackScript joins the agent for this node's architecture.
const unpackScript = `set -e
case "$(uname -m)" in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
[ -e ` + layout.InputDir + `/agent-$arch-00 ] || { echo "stint has no agent for this node's architecture, $arch" >&2; exit 125; }
cat ` + layout.InputDir + `/agent-$arch-* | gzip -dc >` + layout.AgentPath + `.new
chmod 755 ` + layout.AgentPath + `.new
mv ` + layout.AgentPath + `.new ` + layout.AgentPath + `
`

// runScript starts the agent. The index may be the end of the pod's name. A user that the image does not know gets a home and a name.
const runScript = `trap 'exit 213' TERM
` + unpackScript + `[ -z "$STINT_POD_INDEX" ] || export STINT_POD_INDEX=${STINT_POD_INDEX##*-}
for stop in ` + layout.KeyStop + ` ` + layout.KeyStop + `.$((${STINT_POD_INDEX:-0} / ${STINT_POD_TRIAL_SIZE:-1})); do [ ! -e ` + layout.InputDir + `/$stop ] || exit 130; done
[ ! -e ` + layout.InputDir + `/` + layout.KeyNodes + ` ] || set -- "$@" --nodes "$(cat ` + layout.InputDir + `/` + layout.KeyNodes + `)"
[ -w "$HOME" ] || { export HOME=` + layout.WorkDir + `/home; mkdir -p $HOME; }
id -un >/dev/null 2>&1 || export USER="${USER:-stint}"
exec ` + layout.AgentPath + ` run --plan ` + layout.InputDir + `/` + layout.KeyPlan + ` "$@"`
