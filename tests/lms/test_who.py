"""Work reaches the right student or waits, in whatever order rosters and downloads come."""

import random
from datetime import UTC, datetime
from itertools import permutations

import pytest

from grader.errors import InputError
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.people import SERVICE
from grader.intake.submission import Submission
from grader.lms.importing import assign, discard
from tests.intake.support import zipped
from tests.lms.support import Course

KIM, LEE, PARK = "20260001", "20260002", "20260003"
REGISTRAR = f"학번,이름\n{KIM},김민수\n{LEE},이서연\n{PARK},박지호\n"
ENGLISH = f"Student ID,Name\n{KIM},Kim Min\n{LEE},Lee Bo\n{PARK},Park Cy\n"
CANVAS_SHEET = (
    "Student,ID,SIS User ID,SIS Login ID,Section\n"
    f'"Kim, Minsu",4821,{KIM},mkim,A\n"Lee, Seoyeon",4822,{LEE},slee,A\n'
)
CANVAS = {"kimminsu_4821_901_hw.py": b"kim", "leeseoyeon_4822_902_hw.py": b"lee"}
MOODLE_SHEET = (
    f"Identifier,Full name,ID number\nParticipant 11,Minsu Kim,{KIM}\nParticipant 12,Bo Lee,{LEE}\n"
)
MOODLE = {
    "Minsu Kim_11_assignsubmission_file/hw.py": b"kim",
    "Bo Lee_12_assignsubmission_file/hw.py": b"lee",
}
BLACKBOARD_SHEET = (
    f"Last Name,First Name,Username,Student ID\nKim,Minsu,mkim,{KIM}\nLee,Bo,slee,{LEE}\n"
)
BLACKBOARD = {
    "Sums_mkim_attempt_2027-03-02-09-00-00_hw.py": b"kim",
    "Sums_slee_attempt_2027-03-02-09-00-00_hw.py": b"lee",
}
TEAM_SHEET = (
    "Identifier,Full name,ID number,Group\n"
    f"Participant 11,Bo Lee,{LEE},Team B\nParticipant 12,Al Kim,{KIM},Team A\n"
    f"Participant 13,Cy Park,{PARK},Team A\n"
)
TEAMS = {
    "Team A_11_assignsubmission_file/hw.py": b"a",
    "Team B_12_assignsubmission_file/hw.py": b"b",
}
BOTH = {KIM: b"kim", LEE: b"lee"}
SYSTEMS = {
    "canvas": (CANVAS, CANVAS_SHEET),
    "moodle": (MOODLE, MOODLE_SHEET),
    "blackboard": (BLACKBOARD, BLACKBOARD_SHEET),
    "numbers": ({f"{KIM}_hw.py": b"kim", f"hw {LEE}.py": b"lee"}, ENGLISH),
    "names": ({"김민수.py": b"kim", "이서연_과제.py": b"lee"}, REGISTRAR),
}
every_system = pytest.mark.parametrize(("files", "sheet"), SYSTEMS.values(), ids=SYSTEMS)


@pytest.fixture
def course(tmp_path):
    return Course(tmp_path)


@pytest.fixture
def pairs(tmp_path):
    return Course(tmp_path, max_group=2)


def changed(files):
    """The same students' next attempts."""
    return {
        name.replace("_90", "_91").replace("03-02", "03-03"): data + b"2"
        for name, data in files.items()
    }


def give(course, label, *owners):
    book = course.book()
    found = [each for each in book.people.identities.values() if each.label == label]
    assign(book, found, list(owners), "ta")


def mark(course, student, score=1):
    book = course.book()
    book.mark([student], book.exercise("double"), score, "", "ta")


def marks(course):
    book = course.book()
    return {id: each.score for id in book.students() for each in book.markings(id)}


@every_system
@pytest.mark.parametrize("order", list(permutations("dsr")), ids="".join)
def test_the_order_of_download_sheet_and_registrars_roster_does_not_matter(
    course, files, sheet, order
):
    registrar = ENGLISH if sheet == ENGLISH else REGISTRAR
    steps = {
        "d": lambda: course.receive(files, name="a.zip"),
        "s": lambda: course.receive(files, sheet, name="a.zip"),
        "r": lambda: course.enrol(registrar),
    }
    for step in order:
        steps[step]()
    assert (course.work(), course.waiting()) == (BOTH, [])
    assert course.book().students() == [KIM, LEE, PARK]
    acts = course.acts()
    assert course.receive(files, name="a.zip").acts() == acts
    assert course.receive(changed(files), name="b.zip").work() == {KIM: b"kim2", LEE: b"lee2"}


@every_system
def test_marks_follow_work_to_a_later_roster_and_back_when_it_is_undone(course, files, sheet):
    before = course.receive(files).work()
    mark(course, first := next(id for id in before if before[id] == b"kim"))
    course.enrol(sheet)
    assert (course.work(), marks(course)) == (BOTH, {KIM: 1})
    course.undo()
    assert (course.work(), marks(course)) == (before, {first: 1})
    course.enrol(sheet)
    assert (course.work(), marks(course)) == (BOTH, {KIM: 1})


@every_system
def test_an_undone_import_counts_for_nothing_and_can_come_again(course, files, sheet):
    course.receive(files, sheet, name="a").receive(changed(files), name="b").undo()
    assert course.work() == BOTH
    course.receive(changed(files), name="b")
    assert course.work() == {KIM: b"kim2", LEE: b"lee2"}


@every_system
def test_an_undone_import_does_not_stand_in_the_way_of_a_roster(course, files, sheet):
    course.receive(files).undo()
    assert course.book().students() == []
    assert course.receive(files, sheet).work() == BOTH


@pytest.mark.parametrize("system", ["canvas", "blackboard"])
def test_an_account_stays_known_in_the_next_assignment(course, system):
    files, sheet = SYSTEMS[system]
    course.receive(files, sheet).receive(changed(files), assignment="next")
    assert (course.work(), course.work("next")) == (BOTH, {KIM: b"kim2", LEE: b"lee2"})


def test_moodles_numbers_hold_for_one_assignment_and_its_names_for_all(course):
    swapped = {
        "Minsu Kim_12_assignsubmission_file/hw.py": b"kim",
        "Bo Lee_11_assignsubmission_file/hw.py": b"lee",
    }
    course.receive(MOODLE, MOODLE_SHEET).enrol(REGISTRAR)
    assert course.receive(swapped, assignment="next").work("next") == course.work() == BOTH


def test_a_moodle_name_that_staff_assigned_is_known_in_the_next_assignment(course):
    course.receive({"Minsu Kim_11_assignsubmission_file/hw.py": b"1"}, REGISTRAR)
    give(course, "Minsu Kim_11_assignsubmission_file", KIM)
    course.receive({"Minsu Kim_88_assignsubmission_file/hw.py": b"2"}, assignment="next")
    assert course.work("next") == {KIM: b"2"}


def test_a_moodle_worksheet_given_as_the_courses_roster_ties_no_number_to_another_name(course):
    course.enrol(MOODLE_SHEET)
    course.receive({"Bo Lee_11_assignsubmission_file/hw.py": b"lee"}, assignment="next")
    assert course.work("next") == {LEE: b"lee"}


def test_moodle_worksheets_without_student_numbers_are_joined_by_address(course):
    sheet = "Identifier,Full name,Email address\nParticipant {},Minsu Kim,k@x.edu\nParticipant {},Bo Lee,l@x.edu\n"
    course.receive(MOODLE, sheet.format(11, 12))
    later = {name.replace("_1", "_2"): data for name, data in MOODLE.items()}
    course.receive(later, sheet.format(21, 22), assignment="next")
    assert course.work("next") == course.work() == {"11": b"kim", "12": b"lee"}


@pytest.mark.parametrize("roster_first", [True, False])
@pytest.mark.parametrize(
    ("name", "roster"),
    [
        ("Kim Min Su.py", ENGLISH),
        ("Su Kim Min.py", ENGLISH),
        ("Kim Min-su hw.py", ENGLISH),
        ("Kim Minsu.py", ENGLISH),
        ("김민수아.py", REGISTRAR),
        ("김민수 이서연.py", REGISTRAR),
        ("김민수.py", REGISTRAR + "20260009,김민수\n"),
        ("20269999 김민수.py", REGISTRAR),
        ("Untitled.ipynb", REGISTRAR),
        ("kimminsu_4821_901_hw.py", ENGLISH),
        ("Kim Min Su_11_assignsubmission_file/hw.py", ENGLISH),
    ],
)
def test_an_uncertain_file_waits_and_is_no_student(course, name, roster, roster_first):
    if not roster_first:
        course.receive({name: b"1"}, name="a")
    course.receive({name: b"1"}, roster, name="a").receive({f"{PARK}.py": b"park"})
    assert (course.work(), course.waiting()) == ({PARK: b"park"}, [name.split("/")[0]])


@pytest.mark.parametrize(
    "name",
    ["김민수과제.py", "덧셈_김민수.py", "sums1_김민수.py", "김민수 (1).py", "김민수_최종본.py"],
)
def test_a_name_among_routine_words_is_certain(course, name):
    assert course.receive({name: b"kim"}, REGISTRAR).work() == {KIM: b"kim"}


@pytest.mark.parametrize(
    ("other", "work"),
    [("김민수_보고서.pdf", {KIM: b"kim"}), ("김민수.ipynb", {}), ("김민수.zip", {})],
)
def test_only_other_code_under_the_same_name_keeps_a_file_waiting(course, other, work):
    course.receive({"김민수.py": b"kim", other: b"other"}, REGISTRAR)
    assert (course.work(), other in course.waiting()) == (work, True)


def test_a_namesake_who_enrols_later_makes_no_new_file_certain(course):
    course.receive({"김민수.py": b"kim"}, REGISTRAR, name="a").enrol("id,name\n20260009,김민수\n")
    course.receive({"김민수.py": b"other"}, name="a")
    assert (course.work(), course.waiting()) == ({KIM: b"kim"}, ["김민수.py"])


def test_each_sections_roster_settles_its_namesake(course):
    course.receive({"김민수.py": b"a"}, REGISTRAR)
    course.receive({"김민수.py": b"b"}, "id,name\n20260009,김민수\n")
    assert course.work() == {KIM: b"a", "20260009": b"b"}


@pytest.mark.parametrize("names", [("sectionA", "sectionB"), ("mon", "tue"), ("a.zip", "b.zip")])
def test_two_sections_files_of_one_name_do_not_merge(course, names):
    course.receive({"kim.py": b"a", "lee.py": b"lee"}, name=names[0])
    course.receive({"kim.py": b"b", "park.py": b"park"}, name=names[1])
    assert course.work() == {"kim": b"a", "kim~2": b"b", "lee": b"lee", "park": b"park"}
    assert "different students" in course.doubts("kim~2")
    course.receive({"kim.py": b"b2", "park.py": b"park"}, name=names[1])
    assert course.work() == {"kim": b"a", "kim~2": b"b2", "lee": b"lee", "park": b"park"}
    course.receive({"kim.py": b"a2", "lee.py": b"lee"}, name=names[0])
    assert course.work() == {"kim": b"a2", "kim~2": b"b2", "lee": b"lee", "park": b"park"}


@pytest.mark.parametrize("roster", [None, f"id,name\n{KIM},Kim\n{LEE},Lee\n"])
def test_two_sections_do_not_merge_when_their_downloads_have_one_path(course, roster):
    for attempt in (b"1", b"2"):
        course.receive({"kim.py": b"a" + attempt, "lee.py": b"lee"}, roster, name="a.zip")
        course.receive({"kim.py": b"b" + attempt, "park.py": b"park"}, name="a.zip")
        work = course.work()
        assert work[KIM if roster else "kim"] == b"a" + attempt
        assert "kim.py" in course.waiting() if roster else work["kim~2"] == b"b" + attempt


def test_a_download_that_grows_or_shrinks_is_still_the_same_sections(course):
    course.receive({"kim.py": b"1", "lee.py": b"lee"}, name="a.zip")
    others = {f"{name}.py": b"" for name in ("cho", "han", "park")}
    course.receive({"kim.py": b"2", "lee.py": b"lee", **others}, name="a.zip")
    work = course.receive({"kim.py": b"3", "cho.py": b"4"}, name="a.zip").work()
    assert work == {"kim": b"3", "lee": b"lee", "cho": b"4", "han": b"", "park": b""}


@pytest.mark.parametrize(
    ("first", "second", "are_two"),
    [
        ("sec1/hw", "sec2/hw", True),
        ("A반", "B반", True),
        ("sec1/hw", "sec1/late", False),
        ("sec1", "sec1/late", False),
    ],
)
def test_folders_named_like_two_sections_keep_a_name_apart(course, first, second, are_two):
    course.receive({"kim.py": b"a"}, name=first).receive({"kim.py": b"b"}, name=second)
    assert course.work() == ({"kim": b"a", "kim~2": b"b"} if are_two else {"kim": b"b"})


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_each_sections_namesake_is_known_by_their_classmates_next_time(course, order):
    def receive(section, assignment):
        files = {"kim.py": section.encode(), f"{section}1.py": b"", f"{section}2.py": b""}
        return course.receive(files, assignment=assignment).work(assignment)

    receive("a", "sums")
    expected = receive("b", "sums")
    receive(order[0], "next")
    assert receive(order[1], "next") == expected


def test_a_pair_of_student_numbers_needs_no_roster(pairs):
    files = {f"hw_{KIM}_{LEE}.py": b"1", f"{PARK}_20260302.py": b"dated"}
    assert pairs.receive(files).work() == {KIM: b"1", LEE: b"1", f"{PARK}_20260302": b"dated"}
    mark(pairs, LEE)
    pairs.receive({f"{KIM}_{PARK}.py": b"2"}).enrol(REGISTRAR)
    assert (pairs.work()[KIM], pairs.work()[LEE], marks(pairs)) == (b"1", b"1", {LEE: 1})


def test_a_zip_with_two_student_numbers_is_the_pairs(pairs):
    pairs.receive({"neuron.py": b"1", "xor.py": b"2"}, name=f"{KIM}_{LEE}.zip")
    assert list(pairs.work()) == [KIM, LEE]


def test_a_sections_sheet_joins_a_longer_roster_by_name_in_either_order(course):
    course.receive(CANVAS, "Student,ID,Section\n김민수,4821,A\n이서연,4822,A\n")
    course.enrol(REGISTRAR + "20260004,최하늘\n20260005,정우진\n")
    assert course.work() == BOTH


def test_a_name_that_two_sections_share_is_not_guessed_in_a_third_folder(course):
    course.receive({"kim.py": b"a", "lee.py": b""}).receive({"kim.py": b"b", "park.py": b""})
    work = course.receive({"kim.py": b"c"}).work()
    assert (work["kim"], work["kim~2"], work["kim~3"]) == (b"a", b"b", b"c")


def test_a_known_name_among_strangers_waits_however_often_it_is_graded(course):
    course.receive({"김민수.py": b"a"}, REGISTRAR)
    for _ in range(2):
        course.receive({"김민수.py": b"b", "최하늘.py": b"", "정우진.py": b""}, name="other")
        assert (course.work(), len(course.waiting())) == ({KIM: b"a"}, 3)


def test_a_resubmission_among_late_classmates_counts(course):
    course.receive({"김민수.py": b"old"}, REGISTRAR)
    course.receive({"김민수.py": b"kim", "이서연.py": b"lee", "박지호.py": b"park"})
    assert course.work() == BOTH | {PARK: b"park"}


def test_a_pair_on_canvas_is_found_with_a_registrars_roster(pairs):
    pairs.receive({f"김민수_4821_901_{KIM}_{LEE}.py": b"1"}, REGISTRAR)
    assert pairs.work() == {KIM: b"1", LEE: b"1"}


def test_two_sections_files_of_one_name_do_not_merge_in_a_later_assignment(course):
    for assignment in ("sums", "next"):
        for name, other in (("a", "lee"), ("b", "park")):
            files = {"kim.py": name.encode(), f"{other}.py": other.encode()}
            course.receive(files, name=f"{assignment}-{name}", assignment=assignment)
        assert sorted(course.work(assignment).values()) == [b"a", b"b", b"lee", b"park"]


@pytest.mark.parametrize("roster", [None, REGISTRAR])
def test_a_notebook_that_joins_a_script_of_one_number_is_the_same_students(course, roster):
    course.receive({f"{KIM}.py": b"old"}, roster, name="a")
    course.receive({f"{KIM}.ipynb": b"new"}, name="a")
    assert course.work() == {KIM: b"newold"}


def test_a_notebook_that_joins_a_script_of_one_name_leaves_no_old_grade_behind(course):
    course.receive({"kim.py": b"old"}, name="a").receive({"kim.ipynb": b"new"}, name="a")
    assert course.work() == {"kim": b"old", "kim.ipynb": b"new"}
    course.receive({"kim.py": b"old2", "kim.ipynb": b"new2"}, name="a")
    assert course.work() == {"kim": b"old2", "kim.ipynb": b"new2"}


def test_a_number_with_other_words_names_one_student_without_a_roster(course):
    course.receive({f"{KIM}_hw.py": b"old"}).receive({f"{KIM}_hw.py": b"new"})
    course.enrol(REGISTRAR)
    assert course.work() == {KIM: b"new"}


@pytest.mark.parametrize("name", ["minsu.py", "someone_4821_901_hw.py"])
def test_what_staff_assign_stays_known(course, name):
    course.receive({name: b"1"}, REGISTRAR)
    give(course, name, KIM)
    course.receive(changed({name: b"1"})).receive({name: b"3"}, assignment="next")
    course.enrol(REGISTRAR + "20260009,Minsu\n")
    assert (course.work(), course.work("next")) == ({KIM: b"12"}, {KIM: b"3"})


def test_a_file_that_staff_took_from_its_number_is_not_taken_back(course):
    course.receive({f"{KIM}.py": b"lee"}, REGISTRAR, name="a")
    give(course, f"{KIM}.py", LEE)
    assert course.receive({}, REGISTRAR, name="a").work() == {LEE: b"lee"}
    assert course.receive({f"{KIM}.py": b"kim"}).work() == BOTH


def test_two_files_of_one_student_do_not_take_turns(course):
    files = {f"{KIM}.py": b"first", "Untitled.ipynb": b"second"}
    give(course.receive(files, REGISTRAR, name="a"), "Untitled.ipynb", KIM)
    acts = course.acts()
    assert (course.receive(files, name="a").work(), course.acts()) == ({KIM: b"second"}, acts)


def test_a_name_that_says_nothing_is_asked_about_each_time(course):
    course.receive({"Untitled.ipynb": b"kim"}, REGISTRAR)
    give(course, "Untitled.ipynb", KIM)
    course.receive({"Untitled.ipynb": b"lee"})
    assert (course.work(), course.waiting()) == ({KIM: b"kim"}, ["Untitled.ipynb"])


@pytest.mark.parametrize("name", ["stray.py", "someone_4821_901_hw.py"])
def test_a_discarded_file_stays_discarded_and_new_work_is_asked_about(course, name):
    book = course.receive({name: b"1"}, REGISTRAR).book()
    discard(book, book.attempts.waiting(), "ta")
    assert course.receive({name: b"1"}).waiting() == []
    assert len(course.receive(changed({name: b"1"})).waiting()) == 1


def test_a_student_who_enrols_late_gets_their_waiting_file(course):
    course.receive({"20260009.py": b"1", "최하늘_과제.py": b"2"}, REGISTRAR)
    course.enrol("id,name\n20260009,\n20260010,최하늘\n")
    assert (course.work(), course.waiting()) == ({"20260009": b"1", "20260010": b"2"}, [])


def test_a_dropped_student_keeps_their_work_and_their_name(course):
    course.receive({f"{KIM}.py": b"kim"}, REGISTRAR).book().people.set_dropped(KIM, True, "ta")
    course.receive({f"{KIM}.py": b"kim2"}, REGISTRAR)
    assert (course.work(), course.waiting()) == ({}, [])
    course.book().people.set_dropped(KIM, False, "ta")
    assert course.work() == {KIM: b"kim2"}


def test_a_corrected_roster_moves_the_work(course):
    wrong = CANVAS_SHEET.replace("4821", "x").replace("4822", "4821").replace("x", "4822")
    assert course.receive(CANVAS, wrong).work() == {KIM: b"lee", LEE: b"kim"}
    course.enrol(CANVAS_SHEET)
    assert course.work() == BOTH


def test_a_canvas_sheet_without_student_numbers_joins_the_registrars_by_name(course):
    course.receive(CANVAS, "Student,ID,Section\n김민수,4821,A\n이서연,4822,A\n")
    course.enrol(REGISTRAR)
    assert (course.work(), course.book().students()) == (BOTH, [KIM, LEE, PARK])


def test_a_classmates_number_on_an_upload_takes_nothing_from_them(course):
    files = {"김민수_4821_901_hw.py": b"kim", f"someone_4822_902_{KIM}.py": b"other"}
    assert course.receive(files, REGISTRAR).work().get(KIM) != b"other"


@pytest.mark.parametrize(
    "name", [f"{KIM} {LEE}.py", "김민수_이서연.py", f"{KIM}김민수_{LEE}이서연.py"]
)
@pytest.mark.parametrize("roster_first", [True, False])
def test_a_file_that_names_a_pair_is_both_students(pairs, name, roster_first):
    if not roster_first:
        pairs.receive({name: b"1"}, name="a")
    assert pairs.receive({name: b"1"}, REGISTRAR, name="a").work() == {KIM: b"1", LEE: b"1"}
    mark(pairs, LEE)
    assert marks(pairs) == {LEE: 1}


def test_a_file_that_names_too_many_waits(pairs):
    name = f"{KIM}_{LEE}_{PARK}.py"
    assert pairs.receive({name: b"1"}, REGISTRAR).waiting() == [name]


@pytest.mark.parametrize("together", [True, False])
def test_nobody_replaces_a_classmates_own_work_by_naming_them(pairs, together):
    own, pair = {f"{KIM}.py": b"kim"}, {f"{KIM}_{LEE}.py": b"lee"}
    if not together:
        pairs.receive(own, REGISTRAR)
    pairs.receive(own | pair if together else pair, REGISTRAR)
    assert (pairs.work(), pairs.waiting()) == ({KIM: b"kim"}, list(pair))


def test_a_student_may_add_a_partner_to_the_same_work(pairs):
    pairs.receive({f"{KIM}.py": b"1"}, REGISTRAR).receive({f"{KIM}_{LEE}.py": b"1"})
    assert pairs.work() == {KIM: b"1", LEE: b"1"}
    assert pairs.receive({f"{LEE}_{KIM}.py": b"2"}).work() == {KIM: b"2", LEE: b"2"}


def test_an_upload_that_names_a_partner_forms_a_group(pairs):
    pairs.receive({f"kimminsu_4821_901_{KIM}_{LEE}.py": b"1"}, CANVAS_SHEET)
    assert pairs.work() == {KIM: b"1", LEE: b"1"}
    pairs.undo()
    assert pairs.book().teammates(KIM) == [KIM]


def test_an_upload_cannot_draw_in_a_classmate_who_handed_in_earlier(pairs):
    pairs.receive({"leeseoyeon_4822_902_hw.py": b"lee"}, CANVAS_SHEET)
    assert pairs.receive({f"kimminsu_4821_903_{KIM}_{LEE}.py": b"kim"}).work() == BOTH


def test_a_group_that_staff_parted_stays_apart(pairs):
    files = {f"kimminsu_4821_901_{KIM}_{LEE}.py": b"1"}
    pairs.receive(files, CANVAS_SHEET).book().set_groups([[KIM], [LEE]], "ta")
    assert pairs.receive(files).work() == {KIM: b"1"}


@pytest.mark.parametrize("earlier", [None, "download", "roster", "course's sheet"])
def test_a_moodle_teams_work_is_its_members(course, earlier):
    if earlier == "course's sheet":
        course.enrol(TEAM_SHEET)
    if earlier:
        course.receive(TEAMS, ENGLISH if earlier == "roster" else None)
        assert LEE not in course.work() or course.work()[LEE] == b"b"
    course.receive(TEAMS, TEAM_SHEET)
    assert course.work() == {KIM: b"a", PARK: b"a", LEE: b"b"}


def test_a_teams_number_is_nobodys_where_the_worksheet_has_no_teams(course):
    course.receive(TEAMS, MOODLE_SHEET)
    assert (course.work(), len(course.waiting())) == ({}, 2)


def test_a_corrected_worksheet_moves_a_member_to_their_team(course):
    course.receive(TEAMS, TEAM_SHEET)
    course.receive(TEAMS, TEAM_SHEET.replace(f"{PARK},Team A", f"{PARK},Team B"))
    assert course.work() == {KIM: b"a", PARK: b"b", LEE: b"b"}


def test_a_wrong_download_leaves_nothing_of_its_roster(course):
    with pytest.raises(InputError):
        course.receive(course.folder / "absent", REGISTRAR)
    assert course.acts() == []


@pytest.mark.parametrize("seed", range(40))
def test_whatever_came_before_a_second_run_changes_nothing(pairs, seed):
    chance = random.Random(seed)
    plain = ["kim.py", "kim.ipynb", "Kim.py", "hw.py", "김민수.py", f"{KIM}.py", f"{KIM}_{LEE}.py"]
    plain += [f"{LEE} 이서연.py", f"{PARK}.py", f"{PARK}.ipynb", "20269999.py", "Kim Min.py"]
    rosters = [None] * 5 + [REGISTRAR, ENGLISH, CANVAS_SHEET, MOODLE_SHEET, TEAM_SHEET]
    for _ in range(6):
        names = chance.choice([plain, plain, [*CANVAS], [*MOODLE], [*TEAMS], [*BLACKBOARD]])
        names = chance.sample(names, chance.randint(2, min(5, len(names))))
        files = {name: name.encode() + chance.choice([b"1", b"2"]) for name in names}
        download = files, chance.choice(rosters), None, "sums", chance.choice(["a.zip", "b.zip"])
        first = pairs.receive(*download).work(), pairs.waiting()
        assert (pairs.receive(*download).work(), pairs.waiting()) == first


@pytest.mark.parametrize("is_unzipped", [True, False])
def test_a_repacked_copy_of_an_upload_is_the_same_attempt(course, is_unzipped):
    files = {"hw.py": b"import gates", "gates.py": b"AND = 1"}
    course.enrol("id,name\n20260001,Sample Ann\n")
    book = course.book()
    upload = Submission("", {"hw.zip": zipped(files)}, datetime(2027, 3, 17, tzinfo=UTC))
    book.attempts.record(book.people.own_identity("20260001", SERVICE), HashedSubmission(upload))
    copy = {f"20260001/{name}": data for name, data in files.items()}
    course.receive(copy if is_unzipped else {"20260001.zip": zipped(copy)})
    assert [each.source for each in book.attempts.of("20260001")] == [SERVICE]
    course.receive(copy | {"20260001/gates.py": b"AND = 2"})
    assert len(book.attempts.of("20260001")) == 2
