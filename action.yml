name: trtbench
description: Benchmark TensorRT engines, and write the result to the step summary
inputs:
  args:
    description: What follows trtbench, as in "suite bench.toml" or "compare old new"
    required: true
  extras:
    description: trtbench's extras
    default: tensorrt,onnxruntime
  packages:
    description: More for pip, as in tensorrt==10.16.1.11
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TRTBENCH_ARGS: ${{ inputs.args }}
        EXTRAS: ${{ inputs.extras }}
        PACKAGES: ${{ inputs.packages }}
      run: |
        set -f
        venv=$RUNNER_TEMP/trtbench
        python3 -m venv --system-site-packages "$venv" || exit 3
        "$venv/bin/pip" install -q "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}" $PACKAGES || exit 3
        # Outside quotes, drop a backslash that ends a line, even if YAML has folded the lines.
        keep="'[^']*'"'|"[^"]*"|\\\S'
        joined=$(sed -zE 's/('"$keep"')|(\s)\\\s|\\\r?\n/\1\2/g' <<<"$TRTBENCH_ARGS")
        # xargs reads quotes, and expands nothing.
        xargs printf '%s\0' <<<"$joined" >"$venv/args" || exit 2
        mapfile -d '' args <"$venv/args"
        exec "$venv/bin/trtbench" "${args[@]}" -o "github-summary:$GITHUB_STEP_SUMMARY"
