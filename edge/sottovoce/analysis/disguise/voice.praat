# Doubles the pitch by PSOLA. Runs unchanged in Parselmouth and in praat_nogui.
form Voice
    sentence input_path
    sentence output_path
endform

sound = Read from file: input_path$
manipulation = noprogress To Manipulation: 0.01, 75, 600
pitch_tier = Extract pitch tier
point_count = Get number of points

# With no voiced frame the output would equal the input, so nothing is written.
if point_count > 0
    Formula: "self * 2"
    plusObject: manipulation
    Replace pitch tier
    selectObject: manipulation
    noprogress Get resynthesis (overlap-add)
    peak = Get absolute extremum: 0, 0, "none"
    if peak > 0.99
        Scale peak: 0.99
    endif
    Save as WAV file: output_path$
endif

select all
Remove
