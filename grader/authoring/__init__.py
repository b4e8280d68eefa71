"""What an assignment's author does: start a course or an assignment, prove it, hand it out."""
