#!/bin/sh
# From the raw files of Daily and Sports Activities to a table of accuracy on unseen people.
#
# Download https://archive.ics.uci.edu/static/public/256/daily+and+sports+activities.zip, then:
#   sh examples/sensors.sh daily+and+sports+activities.zip [FOLDER]
set -eu
download=${1:?Give the zip file of Daily and Sports Activities, or its unpacked folder.}
folder=${2:-sensors}

# The 9,120 text files become one store of recordings, with activities and subjects.
emfs dataset dsa "$download" -o "$folder/dsa.zarr"

# Train on seven people's 5-second windows and test on the eighth, for each of the eight.
emfs evaluate "$folder/dsa.zarr" --length 5

# The model for the next person learns from all eight. It keeps the way the windows were cut,
# so `emfs predict "$folder/run" RECORDINGS` takes that person's raw recordings.
emfs landmarks "$folder/dsa.zarr" --length 5 -o "$folder/run" --rows "$folder/windows.csv"
