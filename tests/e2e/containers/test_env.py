def test_path_in_env_is_the_images_own(user, engine, image):
    flags = (*engine.flags, "--container", str(image))
    command = 'echo "$PATH" "${LIBS-}"; exit {}'
    user.environment["LIBS"] = "/of/the/caller"
    (plain,) = user.swath("map", *flags, command, ":::", "0").lines
    flags += ("--env", "PATH=/given:$PATH", "--env", "LIBS=/lib:$LIBS")
    assert user.swath("map", *flags, command, ":::", "3", code=1).lines == [f"/given:{plain}/lib"]
    assert user.swath("debug", code=1).lines == [f"/given:{plain}/lib"]
