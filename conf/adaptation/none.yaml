# Alarms are only scored.
{}
