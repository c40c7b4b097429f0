"""The schema. A test holds it equal to what the migrations build. Times are epoch milliseconds."""
