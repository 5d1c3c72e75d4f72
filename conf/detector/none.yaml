# No detector.
{}
