"""The course in format_1.sql, and how it was made. Everyone in it is made up.

The grader at commit eb42ff4 was run in a folder that held FILES:

1. `grader` ran each of COMMANDS.
2. `grader serve` ran. Ann Example uploaded RIGHT twice for `more`, and Bob Sample and Tutor signed
   in. Tutor marked Ann's `why` twice by the rubric, released `sums`, and released and withdrew
   `more`. Then `grader invite --revoke 20260003` ran.
3. `grader grade` and `grader export` ran for each assignment.

format_1.sql is `iterdump()` of that gradebook. format_1.json holds the tokens, cookies and
receipts from step 2, and the grades and sheets from step 3.
"""

from tests.classes import DEADLINE, FOUR, SIX, SPEC, TEN, TESTS

WRITTEN = """
[[exercise]]
id = "why"
points = 5
defines = ["why"]
manual = true
rubric = [{ text = "Names the rule", points = 3 }, { text = "Gives an example", points = 2 }]
"""
RIGHT = TEN + "why = 'Twice is two times.'\n"
FILES = {
    "assignments/sums/assignment.toml": SPEC + DEADLINE,
    "assignments/sums/test_public.py": TESTS,
    "solutions/sums/solution.py": TEN,
    "assignments/more/assignment.toml": SPEC + WRITTEN + DEADLINE.replace("2027", "2999"),
    "assignments/more/test_public.py": TESTS,
    "solutions/more/solution.py": RIGHT,
    # The first roster has Bob's number wrong. Two students are called Sam Twin.
    "mistyped.csv": "Student ID,Name,Username\n20260001,Ann Example,ann\n20269992,Bob Sample,bob\n",
    "roster.csv": (
        "Student ID,Name,Username\n20260001,Ann Example,ann\n20260002,Bob Sample,bob\n"
        "20260003,Sam Twin,sam1\n20260004,Sam Twin,sam2\n20260005,홍길동,hong\n"
        "20260006,Dee Absent,dee\n"
    ),
    "canvas.csv": (
        "Student,ID,SIS User ID,SIS Login ID,Section,Sums (77)\nPoints Possible,,,,,10\n"
        '"Example, Ann",4821,20260001,ann,A,\n"Sample, Bob",4822,20260002,bob,A,\n'
        '"Twin, Sam",4823,20260003,sam1,A,\n"Twin, Sam",4824,20260004,sam2,A,\n'
        '홍길동,4825,20260005,hong,A,\n"Absent, Dee",4826,20260006,dee,A,\n'
    ),
    "moodle.csv": (
        "Identifier,Full name,ID number,Grade,Maximum Grade\n"
        "Participant 701,Ann Example,20260001,,15\nParticipant 702,Bob Sample,20260002,,15\n"
        "Participant 703,Sam Twin,20260003,,15\nParticipant 705,홍길동,20260005,,15\n"
    ),
    "plain/Bob Sample.py": SIX,
    "plain/Ann Example/hw.py": FOUR,
    "plain/Ann Example/notes.txt": "Half done.\n",
    "plain/stranger.py": TEN,
    "canvas/exampleann_4821_9001_hw.py": SIX + "# Ann\n",
    "canvas/twinsam_LATE_4823_9002_hw.py": TEN + "# Sam 1\n",
    "canvas/twinsam_4824_9003_hw.py": FOUR + "# Sam 2\n",
    "canvas/twinsam_4824_9004_hw-2.py": SIX + "# Sam 2\n",
    "canvas again/exampleann_4821_9005_hw.py": TEN + "# Ann\n",
    "blackboard/Sums_hong_attempt_2027-03-15-10-00-00_hw.py": SIX + "# Hong\n",
    "blackboard/Sums_hong_attempt_2027-03-18-10-00-00_hw.py": TEN + "# Hong\n",
    "moodle/Bob Sample_702_assignsubmission_file/hw.py": RIGHT,
    "moodle/길동 홍_705_assignsubmission_file_/hw.py": SIX + "why = '두 배'\n",
}
COMMANDS = [
    ["grade", "sums", "plain", "--roster", "mistyped.csv"],
    ["override", "sums", "20269992", "half", "1", "--reason", "A start."],
    ["grade", "sums", "plain", "--roster", "roster.csv"],
    ["grade", "sums", "canvas", "--roster", "canvas.csv"],
    ["grade", "sums", "canvas again"],
    ["grade", "sums", "blackboard", "--roster", "roster.csv"],
    ["override", "sums", "20260004", "half", "3", "--reason", "In the other file."],
    ["extend", "sums", "20260005", "1 day"],
    ["override", "sums", "20260001", "double", "2", "--reason", "A slip."],
    ["override", "sums", "20260001", "double", "--clear"],
    ["override", "sums", "20260006", "double", "5", "--reason", "On paper."],
    ["extend", "sums", "20260006", "3 days"],
    ["extend", "sums", "20260006", "--clear"],
    ["grade", "more", "moodle", "--roster", "moodle.csv"],
    ["override", "more", "20260002", "why", "4", "--reason", "Good."],
    ["override", "more", "20260005", "why", "2", "--reason", "Short."],
    ["invite", "roster.csv", "--staff", "Tutor"],
]
