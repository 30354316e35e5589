def html_page(*a):
    return ""
