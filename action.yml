name: cudafix review
description: Suggests repairs for the CUDA host/device faults that a pull request introduces.
branding:
  icon: cpu
  color: green

inputs:
  token:
    description: A token that may write to pull requests. It is not passed on when `save` is set.
    default: ${{ github.token }}
  save:
    description: Analyse into this file and post nothing. The first step for pull requests from forks.
    default: ""
  post:
    description: Post this saved file and analyse nothing. The second step for pull requests from forks.
    default: ""
  args:
    description: More arguments for `cudafix review github`, quoted as in a shell. Nothing in them is expanded.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    # Python's -I keeps the pull request's files off the import path.
    - name: Install cudafix
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/cudafix-venv"
        "$RUNNER_TEMP/cudafix-venv/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"

    # xargs splits the arguments without expanding them. On macOS it runs nothing if its input is empty.
    - name: Review
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.save == '' && inputs.token || '' }}
        SAVE: ${{ inputs.save }}
        POST: ${{ inputs.post }}
        ARGS: ${{ inputs.args }}
      run: |
        printf 'github %s' "$ARGS" | xargs "$RUNNER_TEMP/cudafix-venv/bin/cudafix" review \
          ${SAVE:+"--save=$SAVE"} ${POST:+"--post=$POST"}
