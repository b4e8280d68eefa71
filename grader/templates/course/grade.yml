# Grades a whole class on GitHub's machines. Keep this repository private: it holds the hidden
# tests and the students' work, and anyone who can read it can download the grades.
name: Grade

on:
  workflow_dispatch:
    inputs:
      assignment:
        description: The assignment's folder name
        required: true
      submissions:
        description: A folder or LMS zip in this repository (by default submissions/ASSIGNMENT)
      roster:
        description: A CSV or xlsx roster in this repository (optional)
      min-score:
        description: Fail if anyone scores less (optional)

permissions:
  contents: read

jobs:
  grade:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - name: Refuse to publish grades
        # An internal repository counts as `private` too, but a whole enterprise can read it.
        if: ${{ github.event.repository.visibility != 'private' }}
        run: |
          echo "::error::Others could download the grades from here. Make the repository private."
          exit 1

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install the grader
        run: pip install --quiet -r requirements.txt

      # Inputs reach the shell through the environment, so no character in them is special.
      - name: Grade
        env:
          ASSIGNMENT: ${{ inputs.assignment }}
          SUBMISSIONS: ${{ inputs.submissions || format('submissions/{0}', inputs.assignment) }}
          ROSTER: ${{ inputs.roster }}
          MIN_SCORE: ${{ inputs.min-score }}
        run: |
          grader grade --out build/grades \
            ${ROSTER:+--roster "$ROSTER"} ${MIN_SCORE:+--min-score "$MIN_SCORE"} \
            -- "$ASSIGNMENT" "$SUBMISSIONS"

      - name: Keep the results
        if: ${{ !cancelled() && hashFiles('build/grades/results.json') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: grades
          path: |
            build/grades
            gradebook.db
          retention-days: 7
