def test_debug_runs_the_task_in_its_container(user, engine, image):
    command = "cat /etc/image; echo $GIVEN $SWATH_INDEX {}; exit 4"
    flags = (*engine.flags, "--container", str(image), "--env", "GIVEN=given")
    user.swath("map", *flags, command, ":::", "value", code=1)
    done = user.swath("debug", code=1)
    assert done.lines == ["in the image", "given 0 value"]
    assert "here, map[0] failed with exit code 4" in done.stderr
    assert user.swath("debug", "--shell", stdin=b"cat /etc/image\n").lines == ["in the image"]
