# Runs a script once for each request on standard input, so that praat_nogui starts only once.
form Serve
    sentence script_path
    sentence input_path
    sentence output_path
endform

while 1
    # Praat has no blocking read of a line. Detecting a file's type does block, until 4096 bytes arrive.
    nocheck Read from file: "/dev/stdin"
    runScript: script_path$, input_path$, output_path$
    # Truncates the input, so that if the read returns because the pipe closed, the script fails and Praat exits.
    writeFile: input_path$, ""
    writeFileLine: "/dev/stdout", "done"
endwhile
