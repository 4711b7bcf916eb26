"""EMFS: selecting features of an explicit map, and adapting them to a target."""
